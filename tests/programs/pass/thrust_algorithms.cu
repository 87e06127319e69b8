// Runs Thrust's algorithms on sizes that end in partial tiles, and compares with the host's. Correct.
#include <thrust/device_vector.h>
#include <thrust/binary_search.h>
#include <thrust/merge.h>
#include <thrust/partition.h>
#include <thrust/set_operations.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <numeric>
#include <vector>

struct Odd {
  __host__ __device__ bool operator()(short value) const { return value & 1; }
};

struct Widen {
  __host__ __device__ double operator()(short a, short b) const { return 0.5 * a + b; }
};

template <class T> bool same(const thrust::device_vector<T> &device, const std::vector<T> &host) {
  std::vector<T> copy(device.size());
  thrust::copy(device.begin(), device.end(), copy.begin());
  return copy == host;
}

int check(int n) {
  std::vector<short> host(n), want(2 * n);
  for (int i = 0; i < n; i++) host[i] = i * 7919 % 613;
  thrust::device_vector<short> keys(host), out(2 * n);

  thrust::device_vector<double> wide(n - 1);
  std::vector<double> want_wide(n - 1);
  thrust::transform(keys.begin() + 1, keys.end(), keys.begin(), wide.begin(), Widen());
  std::transform(host.begin() + 1, host.end(), host.begin(), want_wide.begin(), Widen());
  if (!same(wide, want_wide)) return 1;
  thrust::inclusive_scan(wide.begin(), wide.end(), wide.begin());
  std::partial_sum(want_wide.begin(), want_wide.end(), want_wide.begin());
  if (!same(wide, want_wide)) return 2;

  thrust::stable_partition(keys.begin(), keys.end(), Odd());
  std::stable_partition(host.begin(), host.end(), Odd());
  if (!same(keys, host)) return 3;
  thrust::sort(keys.begin(), keys.end());
  std::sort(host.begin(), host.end());
  thrust::merge(keys.begin(), keys.end(), keys.begin(), keys.end(), out.begin());
  std::merge(host.begin(), host.end(), host.begin(), host.end(), want.begin());
  if (!same(out, want)) return 4;
  out.erase(thrust::set_difference(keys.begin(), keys.end(), keys.begin() + n / 2, keys.end(), out.begin()), out.end());
  if (!same(out, std::vector<short>(host.begin(), host.begin() + n / 2))) return 5;
  keys.erase(thrust::unique(keys.begin(), keys.end()), keys.end());
  host.erase(std::unique(host.begin(), host.end()), host.end());
  if (!same(keys, host)) return 6;
  return thrust::reduce(keys.begin(), keys.end(), 0L) == std::accumulate(host.begin(), host.end(), 0L) ? 0 : 7;
}

int main() {
  for (int n : {2, 33, 1025, 12347})
    if (int step = check(n)) return step;
}
