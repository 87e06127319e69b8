/* Tells warpgrind about the regions that a memory pool hands out, so that each is checked as an object of its own.
 *
 * Copy this file into your project; `warpgrind --print-header` prints it. It needs no library of warpgrind's, and
 * without warpgrind the marks do nothing. Defining WARPGRIND_NO_MARKS removes them altogether.
 *
 * Marks apply to device, managed and pinned memory. A region is freed on the side that allocated it, host or device.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef WARPGRIND_H
#define WARPGRIND_H

#include <stddef.h>

#if defined(__CUDACC__)
#define WARPGRIND_HOST __host__ inline
#define WARPGRIND_ANYWHERE __host__ __device__ inline
#elif defined(__cplusplus)
#define WARPGRIND_HOST inline
#define WARPGRIND_ANYWHERE inline
#else
#define WARPGRIND_HOST static inline
#define WARPGRIND_ANYWHERE static inline
#endif

/* The numbers, and the names of the four functions that take them to warpgrind, never change. */
enum { WARPGRIND_ALLOCATED = 1, WARPGRIND_FREED, WARPGRIND_DEFINED, WARPGRIND_POOL, WARPGRIND_POOL_END };

#if defined(__CUDACC__) && !defined(WARPGRIND_NO_MARKS)
/* warpgrind replaces these bodies. `used` keeps the compiler from changing the signatures. */
#ifdef __CUDACC_RTC__
#define WARPGRIND_HOOK extern "C" __device__ __noinline__
#else
#define WARPGRIND_HOOK extern "C" inline __device__ __attribute__((noinline, used))
#endif
WARPGRIND_HOOK void* warpgrind_device_allocated(void* start, size_t size) {
  asm volatile("" : "+l"(start) : "l"(size) : "memory");
  return start;
}
WARPGRIND_HOOK void warpgrind_device_freed(const void* start) { asm volatile("" : : "l"(start) : "memory"); }
WARPGRIND_HOOK void warpgrind_device_defined(const void* start, size_t size) {
  asm volatile("" : : "l"(start), "l"(size) : "memory");
}
#endif

#if defined(__CUDA_ARCH__) && !defined(WARPGRIND_NO_MARKS)
#define WARPGRIND_ON_DEVICE
#endif

#if defined(WARPGRIND_NO_MARKS) || defined(__CUDACC_RTC__) || !defined(__linux__)
#define WARPGRIND_TELL(mark, start, size) ((void)(start), (void)(size))
#else
#include <dlfcn.h>
#define WARPGRIND_TELL warpgrind_tell

WARPGRIND_HOST void warpgrind_nobody(int mark, const void* start, size_t size) { (void)mark, (void)start, (void)size; }

/* Under warpgrind, the driver that the program has loaded is warpgrind's. */
WARPGRIND_HOST void warpgrind_tell(int mark, const void* start, size_t size) {
  static void (*known)(int, const void*, size_t);
  void (*listener)(int, const void*, size_t) = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!listener) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void* found = driver ? dlsym(driver, "warpgrind_mark") : NULL;
    listener = warpgrind_nobody;
    if (found) __builtin_memcpy(&listener, &found, sizeof found);
    if (driver) __atomic_store_n(&known, listener, __ATOMIC_RELAXED);
  }
  listener(mark, start, size);
}
#endif

/* The bytes are handed out, and hold no value yet. Returns `start`; a kernel must go on with that result. */
WARPGRIND_ANYWHERE void* warpgrind_mark_allocated(void* start, size_t size) {
#ifdef WARPGRIND_ON_DEVICE
  return warpgrind_device_allocated(start, size);
#elif defined(__CUDA_ARCH__)
  return (void)size, start;
#else
  WARPGRIND_TELL(WARPGRIND_ALLOCATED, start, size);
  return start;
#endif
}

/* The region that begins at `start` is handed back. */
WARPGRIND_ANYWHERE void warpgrind_mark_freed(const void* start) {
#ifdef WARPGRIND_ON_DEVICE
  warpgrind_device_freed(start);
#elif defined(__CUDA_ARCH__)
  (void)start;
#else
  WARPGRIND_TELL(WARPGRIND_FREED, start, 0);
#endif
}

/* The bytes count as written. They need not be in a region. */
WARPGRIND_ANYWHERE void warpgrind_mark_defined(const void* start, size_t size) {
#ifdef WARPGRIND_ON_DEVICE
  warpgrind_device_defined(start, size);
#elif defined(__CUDA_ARCH__)
  (void)start, (void)size;
#else
  WARPGRIND_TELL(WARPGRIND_DEFINED, start, size);
#endif
}

#ifndef __CUDACC_RTC__
/* Optional: kernels may touch these bytes only within regions. Marking a pool again frees all its regions. */
WARPGRIND_HOST void warpgrind_mark_pool(const void* start, size_t size) { WARPGRIND_TELL(WARPGRIND_POOL, start, size); }

/* The pool at `start` is plain memory again. Freeing the allocation that holds it does the same. */
WARPGRIND_HOST void warpgrind_mark_pool_end(const void* start) { WARPGRIND_TELL(WARPGRIND_POOL_END, start, 0); }
#endif

#endif
