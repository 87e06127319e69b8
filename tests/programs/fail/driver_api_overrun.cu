// Opens the driver, loads PTX text and launches it. Wrong: the buffer holds 31 values and 32 threads fill it.
// nvcc: -ldl
#include <cassert>
#include <cuda.h>
#include <dlfcn.h>

#define NAME(name) #name
#define CALL(name, ...) assert(reinterpret_cast<decltype(&name)>(dlsym(driver, NAME(name)))(__VA_ARGS__) == CUDA_SUCCESS)

const char *text = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 out) {
  .reg .b32 %index;
  .reg .b64 %base, %address;
  ld.param.u64 %base, [out];
  mov.u32 %index, %tid.x;
  mad.wide.u32 %address, %index, 4, %base;
  st.global.u32 [%address], %index;
  ret;
})";

int main() {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  CUcontext context;
  CUmodule module;
  CUfunction fill;
  CUdeviceptr out;
  size_t size;
  int last;
  CALL(cuInit, 0);
  CALL(cuCtxCreate, &context, nullptr, 0, 0);
  CALL(cuModuleLoadData, &module, text);
  CALL(cuModuleGetFunction, &fill, module, "fill");
  CALL(cuMemAlloc, &out, 31 * sizeof(int));
  CALL(cuMemGetAddressRange, nullptr, &size, out);
  void *arguments[] = {&out};
  CALL(cuLaunchKernel, fill, 1, 1, 1, 32, 1, 1, 0, nullptr, arguments, nullptr); //~ out-of-bounds
  CALL(cuMemcpyDtoH, &last, out + 30 * sizeof(int), sizeof last);
  assert(last == 30 && size == 31 * sizeof(int));
  CALL(cuMemFree, out);
  CALL(cuModuleUnload, module);
  CALL(cuCtxDestroy, context);
}
