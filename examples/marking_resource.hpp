// An RMM memory resource that marks each allocation of a pool for warpgrind. See docs/pools.md.
#pragma once

#include <warpgrind.h>

#include <rmm/mr/device/device_memory_resource.hpp>

class marking_resource final : public rmm::mr::device_memory_resource {
 public:
  explicit marking_resource(rmm::mr::device_memory_resource& pool) : pool_(pool) {}

 private:
  void* do_allocate(std::size_t bytes, rmm::cuda_stream_view stream) override {
    return warpgrind_mark_allocated(pool_.allocate(bytes, stream), bytes);
  }

  void do_deallocate(void* start, std::size_t bytes, rmm::cuda_stream_view stream) noexcept override {
    if (bytes > 0) warpgrind_mark_freed(start);
    pool_.deallocate(start, bytes, stream);
  }

  rmm::mr::device_memory_resource& pool_;
};
