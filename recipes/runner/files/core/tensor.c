/* Copies between tensors that differ in type, scale, padding or the order of their axes. */
#include "runner.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
    bool is_integer;
    /* Those of 64 bits are the nearest that a double holds. */
    double least, most;
} TYPES[] = {
    [TYPE_FLOAT32] = {"float32", 4, false, 0, 0},
    [TYPE_FLOAT16] = {"float16", 2, false, 0, 0},
    [TYPE_BFLOAT16] = {"bfloat16", 2, false, 0, 0},
    [TYPE_FLOAT64] = {"float64", 8, false, 0, 0},
    [TYPE_BOOL] = {"bool", 1, true, 0, 1},
    [TYPE_INT8] = {"int8", 1, true, INT8_MIN, INT8_MAX},
    [TYPE_UINT8] = {"uint8", 1, true, 0, UINT8_MAX},
    [TYPE_INT16] = {"int16", 2, true, INT16_MIN, INT16_MAX},
    [TYPE_UINT16] = {"uint16", 2, true, 0, UINT16_MAX},
    [TYPE_INT32] = {"int32", 4, true, INT32_MIN, INT32_MAX},
    [TYPE_UINT32] = {"uint32", 4, true, 0, UINT32_MAX},
    [TYPE_INT64] = {"int64", 8, true, -0x1p63, 0x1p63 - 1024},
    [TYPE_UINT64] = {"uint64", 8, true, 0, 0x1p64 - 2048},
};

size_t type_size(Type type) { return TYPES[type].size; }

const char *type_name(Type type) { return TYPES[type].name; }

Tensor tensor_of(const char *name, Type type, int rank, const size_t *shape, void *data) {
    if (rank < 0 || rank > MAX_RANK) fail("%s has %d dimensions, and the runner takes up to %d", name, rank, MAX_RANK);
    Tensor tensor = {.name = name, .type = type, .rank = rank, .data = data};
    size_t stride = type_size(type);
    for (int axis = rank - 1; axis >= 0; axis--) {
        tensor.shape[axis] = shape[axis];
        tensor.strides[axis] = stride;
        if (__builtin_mul_overflow(stride, shape[axis], &stride)) fail("%s is too large for this board", name);
    }
    return tensor;
}

size_t tensor_count(const Tensor *tensor) {
    size_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

Tensor tensor_moved(Tensor tensor, int from, int to) {
    if (from < 0 || to < 0 || from >= tensor.rank || to >= tensor.rank) {
        fail("%s has only %d dimensions, so its layout cannot be changed", tensor.name, tensor.rank);
    }
    Tensor moved = tensor;
    int other = 0;
    for (int axis = 0; axis < tensor.rank; axis++) {
        if (other == from) other++;
        int source = axis == to ? from : other++;
        moved.shape[axis] = tensor.shape[source];
        moved.strides[axis] = tensor.strides[source];
        if (source == tensor.scale_axis) moved.scale_axis = axis;
    }
    return moved;
}

/* Not every board's processor or compiler has a type for halves. */
static double from_half(uint16_t half) {
    int exponent = half >> 10 & 31;
    int fraction = half & 1023;
    double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31) size = fraction == 0 ? INFINITY : NAN;
    return half >> 15 ? -size : size;
}

static uint16_t to_half(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520) return (uint16_t)(sign | 0x7c00);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    /* A fraction that rounds up to 2048 carries into the exponent, as it should. */
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)rint(ldexp(size, 10 - exponent))));
}

/* One value of any type. It is moved with memcpy, since an accelerator's strides need not keep it aligned. */
typedef union {
    float f32;
    double f64;
    int8_t i8;
    uint8_t u8;
    int16_t i16;
    uint16_t u16;
    int32_t i32;
    uint32_t u32;
    int64_t i64;
    uint64_t u64;
} Stored;

static double number_of(Stored stored, Type type) {
    switch (type) {
    case TYPE_FLOAT32: return stored.f32;
    case TYPE_FLOAT16: return from_half(stored.u16);
    case TYPE_BFLOAT16: return (Stored){.u32 = (uint32_t)stored.u16 << 16}.f32;
    case TYPE_FLOAT64: return stored.f64;
    case TYPE_BOOL: return stored.u8 != 0;
    case TYPE_INT8: return stored.i8;
    case TYPE_UINT8: return stored.u8;
    case TYPE_INT16: return stored.i16;
    case TYPE_UINT16: return stored.u16;
    case TYPE_INT32: return stored.i32;
    case TYPE_UINT32: return stored.u32;
    case TYPE_INT64: return (double)stored.i64;
    case TYPE_UINT64: return (double)stored.u64;
    }
    fail("a tensor has an unknown type");
}

static Stored stored_as(double number, Type type) {
    if (TYPES[type].is_integer) number = fmin(fmax(rint(number), TYPES[type].least), TYPES[type].most);
    switch (type) {
    case TYPE_FLOAT32: return (Stored){.f32 = (float)number};
    case TYPE_FLOAT16: return (Stored){.u16 = to_half(number)};
    case TYPE_FLOAT64: return (Stored){.f64 = number};
    case TYPE_INT8: return (Stored){.i8 = (int8_t)number};
    case TYPE_BOOL:
    case TYPE_UINT8: return (Stored){.u8 = (uint8_t)number};
    case TYPE_INT16: return (Stored){.i16 = (int16_t)number};
    case TYPE_UINT16: return (Stored){.u16 = (uint16_t)number};
    case TYPE_INT32: return (Stored){.i32 = (int32_t)number};
    case TYPE_UINT32: return (Stored){.u32 = (uint32_t)number};
    case TYPE_INT64: return (Stored){.i64 = (int64_t)number};
    case TYPE_UINT64: return (Stored){.u64 = (uint64_t)number};
    case TYPE_BFLOAT16: break;
    }
    fail("the runner cannot convert an input to %s", type_name(type));
}

/* A place in a tensor. */
typedef struct {
    const Tensor *tensor;
    size_t index[MAX_RANK];
    size_t offset;
} Cursor;

static void advance(Cursor *cursor) {
    const Tensor *tensor = cursor->tensor;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        cursor->offset += tensor->strides[axis];
        if (++cursor->index[axis] < tensor->shape[axis]) return;
        cursor->offset -= tensor->strides[axis] * tensor->shape[axis];
        cursor->index[axis] = 0;
    }
}

static bool is_quantised(const Tensor *tensor) { return tensor->scale_count > 0 && TYPES[tensor->type].is_integer; }

static size_t channel_at(const Cursor *cursor) {
    return cursor->tensor->scale_count == 1 ? 0 : cursor->index[cursor->tensor->scale_axis];
}

static float scale_at(const Cursor *cursor) { return cursor->tensor->scales[channel_at(cursor)]; }

static float zero_point_at(const Cursor *cursor) {
    return cursor->tensor->zero_points != NULL ? (float)cursor->tensor->zero_points[channel_at(cursor)] : 0;
}

static void check_scales(const Tensor *tensor) {
    int axis = tensor->scale_axis;
    if (tensor->scale_count > 1 && (axis < 0 || axis >= tensor->rank || tensor->scale_count < tensor->shape[axis])) {
        fail("%s has %zu scales, which do not fit its dimension %d", tensor->name, tensor->scale_count, axis);
    }
}

static bool has_no_gaps(const Tensor *tensor) {
    Tensor packed = tensor_of(tensor->name, tensor->type, tensor->rank, tensor->shape, NULL);
    return memcmp(packed.strides, tensor->strides, (size_t)tensor->rank * sizeof(size_t)) == 0;
}

void tensor_copy(const Tensor *from, const Tensor *to) {
    size_t count = tensor_count(from);
    if (count != tensor_count(to)) {
        fail("%s has %zu values, and %s takes %zu", from->name, count, to->name, tensor_count(to));
    }
    if (count == 0) return;
    check_scales(from);
    check_scales(to);
    if (from->type == to->type && has_no_gaps(from) && has_no_gaps(to)) {
        memcpy(to->data, from->data, count * type_size(to->type));
        return;
    }
    Cursor source = {.tensor = from};
    Cursor target = {.tensor = to};
    for (size_t done = 0; done < count; done++, advance(&source), advance(&target)) {
        Stored value = {.u64 = 0};
        memcpy(&value, (const char *)from->data + source.offset, type_size(from->type));
        if (from->type != to->type) {
            double number = number_of(value, from->type);
            /* In single precision, as the runtimes' own packages do it. */
            if (is_quantised(from)) number = ((float)number - zero_point_at(&source)) * scale_at(&source);
            if (is_quantised(to)) number = rintf((float)number / scale_at(&target)) + zero_point_at(&target);
            value = stored_as(number, to->type);
        }
        memcpy((char *)to->data + target.offset, &value, type_size(to->type));
    }
}
