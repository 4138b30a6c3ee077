// What the K230 needs and nncase's C API lacks: that ignores an allocation's options, and cannot flush a cache.
#include <nncase/runtime/allocator.h>
#include <nncase/runtime/host_buffer.h>
#include <nncase/version.h>

using namespace nncase::runtime;

extern "C" const char *k230_nncase_version() { return NNCASE_VERSION; }

// The KPU reads by physical address, which only shared memory has.
extern "C" int k230_allocate_shared(buffer_allocator *allocator, uint32_t bytes, void *, buffer_node **buffer) {
    auto allocated = allocator->allocate(bytes, {HOST_BUFFER_ALLOCATE_SHARED});
    if (!allocated.is_ok()) return -allocated.unwrap_err().value();
    *buffer = allocated.unwrap().detach();
    return 0;
}

extern "C" int k230_write_back(host_buffer_node *buffer) {
    auto synced = buffer->sync(sync_write_back, true);
    return synced.is_ok() ? 0 : -synced.unwrap_err().value();
}

// Gives the shared memory back to the kernel, as the vendor's programs do before they end.
extern "C" void k230_free_pool() { buffer_allocator::host().shrink_memory_pool(); }
