// Stands in for nncase's headers: only what nncase_k230.cpp uses. With STUB_ARCHIVE it is also the runtime, whose model
// gives back its uint8 input as the KPU would see it: only from shared memory, and only what was written back.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

namespace nncase::runtime {

constexpr size_t HOST_BUFFER_ALLOCATE_SHARED = 2;
enum sync_op_t { sync_invalidate, sync_write_back };
struct buffer_allocate_options { size_t flags; };

struct buffer_node {
    uint32_t bytes;
    bool is_shared;
    char cached[1024], in_memory[1024];
};

struct outcome {
    buffer_node *buffer;
    bool is_ok() { return buffer != nullptr; }
    outcome unwrap() { return *this; }
    outcome unwrap_err() { return *this; }
    buffer_node *detach() { return buffer; }
    int value() { return 12; }
};

struct host_buffer_node : buffer_node {
    outcome sync(sync_op_t operation, bool force);
};

struct buffer_allocator {
    static buffer_allocator &host();
    outcome allocate(size_t bytes, const buffer_allocate_options &options);
    void shrink_memory_pool();
};

#ifdef STUB_ARCHIVE
static buffer_allocator allocator;
static host_buffer_node input, output;

buffer_allocator &buffer_allocator::host() { return allocator; }
void buffer_allocator::shrink_memory_pool() {}

outcome buffer_allocator::allocate(size_t bytes, const buffer_allocate_options &options) {
    input.bytes = bytes;
    input.is_shared = options.flags == HOST_BUFFER_ALLOCATE_SHARED;
    return {bytes <= sizeof input.cached ? &input : nullptr};
}

outcome host_buffer_node::sync(sync_op_t operation, bool) {
    if (operation == sync_write_back) memcpy(in_memory, cached, bytes);
    return {this};
}

struct slice { buffer_node *buffer; uint32_t start, bytes; };
template <typename T, typename V> static int give(T *place, V value) { *place = value; return 0; }

extern "C" {
int nncase_object_release(void *) { return 0; }
int nncase_interp_create(void **made) { return give(made, &allocator); }
int nncase_interp_free(void *) { return 0; }
int nncase_interp_load_model(void *, void *, uint32_t, bool) { return 0; }
int nncase_interp_get_entry_func(void *, void **found) { return give(found, &allocator); }
int nncase_func_get_params_size(void *, uint32_t *count) { return give(count, 1); }
int nncase_buffer_allocator_get_host(void **found) { return give(found, &allocator); }
int nncase_buffer_allocator_alloc(void *, uint32_t bytes, void *, void **made) { return give(made, allocator.allocate(bytes, {}).buffer); }
int nncase_buffer_as_host(void *buffer, void **host) { return give(host, buffer); }
int nncase_host_buffer_map(buffer_node *buffer, int, void **data, uint32_t *) { return give(data, buffer->cached); }
int nncase_host_buffer_unmap(void *) { return 0; }
int nncase_dtype_create_prime(uint8_t code, void **made) { return code == 6 ? give(made, &allocator) : -22; }
int nncase_dtype_get_typecode(void *) { return 6; }
int nncase_value_is_tensor(void *, bool *answer) { return give(answer, true); }
int nncase_tensor_create(void *, uint32_t *, uint32_t, uint32_t *, uint32_t, slice *of, void **made) { return give(made, of->buffer); }
int nncase_tensor_get_dtype(void *, void **found) { return give(found, &allocator); }
int nncase_tensor_get_buffer(void *, slice *found) { return give(found, slice{&output, 0, input.bytes}); }
int nncase_tensor_get_dims(void *, uint32_t *sizes, uint32_t *rank) { return give(sizes, input.bytes) + give(rank, 1); }
int nncase_tensor_get_strides(void *, uint32_t *strides, uint32_t *rank) { return give(strides, 1) + give(rank, 1); }
int nncase_tuple_get_fields(void *, void **, uint32_t *) { return -22; }

int nncase_func_invoke(void *, buffer_node **inputs, uint32_t, void **result) {
    if (!inputs[0]->is_shared) return -14;
    memcpy(output.cached, inputs[0]->in_memory, input.bytes);
    return give(result, &output);
}
}
#endif

} // namespace nncase::runtime
