// One mistake in each target region.
#include <stdlib.h>

enum { N = 64 };

struct Series {
  int *values;
};

#pragma omp declare target
int *volatile published[32];

__attribute__((noinline)) int pick(int thread, int index) {
  int own[4] = {1, 2, 3, 4};
  published[thread] = own;
  return own[index];  //~ out-of-bounds
}
#pragma omp end declare target

int main(int count, char **arguments) {
  int out[N] = {0}, sum = 0, *stale;
  struct Series series = {calloc(N, sizeof(int))};

  // The next thread's variable follows on the shared stack.
#pragma omp target teams distribute parallel for num_teams(1) thread_limit(32)
  for (int i = 0; i < 32; i++) out[i] = pick(i, i % 4 + count);

#pragma omp target teams distribute parallel for map(to : series)
  for (int i = 0; i < N; i++) out[i] = series.values[i];  //~ wild-pointer

  int *values = series.values;
#pragma omp target data map(to : values[ : N]) use_device_ptr(values)
  stale = values;
#pragma omp target teams distribute parallel for is_device_ptr(stale)
  for (int i = 0; i < N; i++) out[i] = stale[i];  //~ use-after-free

#pragma omp target teams distribute parallel for map(sum)
  for (int i = 0; i < N; i++) sum += out[i] + i;  //~ data-race

#pragma omp target enter data map(to : values[ : N])  //~ leak
  return 0;
}
