// Sections that start in the middle, members of structures, updates, device pointers and a device variable.
#include <omp.h>
#include <stdlib.h>

enum { N = 200 };

struct Series {
  char tag;
  double unmapped[4];
  int length;
  float *values;
};

#pragma omp declare target
float scale[2];
#pragma omp end declare target

int main(void) {
  struct Series series = {'s', {0}, N, malloc(N * sizeof(float))};
  float *values = series.values, first;
  int device = omp_get_default_device();
  float *spare = omp_target_alloc(N * sizeof(float), device);
  for (int i = 0; i < N; i++) values[i] = i;
  scale[1] = 2;
#pragma omp target update to(scale)
#pragma omp target teams distribute parallel for map(values[150 : 50])
  for (int i = 150; i < N; i++) values[i] *= scale[1];
#pragma omp target data map(to : series.length, series.values[ : N])
  {
#pragma omp target teams distribute parallel for is_device_ptr(spare)
    for (int i = 0; i < series.length; i++) spare[i] = series.values[i] += 1;
#pragma omp target update from(series.values[10 : 5])
#pragma omp target data use_device_ptr(values)
    omp_target_memcpy(spare, values, sizeof(float), 0, 199 * sizeof(float), device, device);
  }
  omp_target_memcpy(&first, spare, sizeof first, 0, 0, omp_get_initial_device(), device);
  omp_target_free(spare, device);
  int right = first == 399 && values[9] == 9 && values[10] == 11;
  free(values);
  return !right;
}
