// A program made of CUB's kernels, which are slow to rewrite and to compile. timing.h has the command line.
#include <cub/device/device_radix_sort.cuh>

#include "timing.h"

void sorting() {
  auto keys = numbers<unsigned>(65536 * scale, 1u << 30);
  OnDevice<unsigned> in(keys), out(keys.size());
  size_t bytes = 0;
  auto sort = [&](void* room) { cub::DeviceRadixSort::SortKeys(room, bytes, +in, +out, int(keys.size())); };
  sort(nullptr);
  OnDevice<char> room(bytes);
  compare([&] { sort(room); }, [&] { std::sort(keys.begin(), keys.end()); });
  must(out.read() == keys, "the order is wrong");
}

int main(int count, char** words) { return run(count, words, {{"sorting", sorting}}); }
