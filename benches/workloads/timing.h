// What the workloads share. `PROGRAM NAME SCALE PASSES` prints the milliseconds of the fastest pass on the device, and
// those of the same work as a plain loop on the host. The work grows in proportion to SCALE.
#pragma once
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <random>
#include <string>
#include <vector>

inline int scale, passes;

inline void must(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  exit(2);
}

template <class T> class OnDevice {
 public:
  explicit OnDevice(size_t count) : bytes(count * sizeof(T)) { must(!cudaMalloc(&start, bytes), "no device memory"); }
  explicit OnDevice(const std::vector<T>& values) : OnDevice(values.size()) {
    cudaMemcpy(start, values.data(), bytes, cudaMemcpyHostToDevice);
  }
  OnDevice(const OnDevice&) = delete;
  ~OnDevice() { cudaFree(start); }
  operator T*() const { return start; }
  void fill(int byte) { cudaMemset(start, byte, bytes); }
  std::vector<T> read() const {
    std::vector<T> values(bytes / sizeof(T));
    cudaMemcpy(values.data(), start, bytes, cudaMemcpyDeviceToHost);
    return values;
  }

 private:
  size_t bytes;
  T* start;
};

// Small whole numbers add up exactly in any order, so results can be compared for equality.
template <class T> std::vector<T> numbers(size_t count, unsigned limit) {
  static std::minstd_rand dice;
  std::vector<T> values(count);
  std::generate(values.begin(), values.end(), [&] { return T(dice() % limit); });
  return values;
}

template <class Work> double timed(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

template <class Device, class Host> void compare(Device device, Host host) {
  double fastest = 1e30;
  for (int pass = 0; pass < passes; pass++) {
    fastest = std::min(fastest, timed([&] { device(), must(!cudaDeviceSynchronize(), "a kernel failed"); }));
  }
  printf("%f %f\n", fastest, timed(host));
}

inline int run(int count, char** words, std::map<std::string, void (*)()> workloads) {
  must(count == 4 && workloads.count(words[1]), "usage: PROGRAM NAME SCALE PASSES");
  scale = atoi(words[2]), passes = atoi(words[3]);
  workloads[words[1]]();
  return 0;
}
