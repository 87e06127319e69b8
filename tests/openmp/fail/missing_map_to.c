// Converts temperatures on the GPU and fetches the result.
// Wrong: the input is mapped with alloc instead of to, so the device copy is never filled.
#include <omp.h>
#include <stdio.h>

enum { N = 128 };

int main(void) {
  float celsius[N], kelvin[N];
  for (int i = 0; i < N; i++) celsius[i] = i - 40;

#pragma omp target data map(alloc : celsius, kelvin)
  {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < N; i++) kelvin[i] = celsius[i] + 273.15f;
#pragma omp target update from(kelvin) //~ uninitialized
  }

  printf("first %g, last %g\n", kelvin[0], kelvin[N - 1]);
  return 0;
}
