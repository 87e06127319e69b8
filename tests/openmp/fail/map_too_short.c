// Takes the differences of neighbouring samples on the GPU.
// Wrong: N differences need N + 1 samples, but the map clause sends only N.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { N = 200 };

int main(void) {
  float *samples = malloc((N + 1) * sizeof *samples);
  float steps[N];
  for (int i = 0; i <= N; i++) samples[i] = i * i;

#pragma omp target teams distribute parallel for map(to : samples[0 : N]) map(from : steps)
  for (int i = 0; i < N; i++) {
    float next = samples[i + 1]; //~ out-of-bounds
    steps[i] = next - samples[i];
  }

  printf("last step %g\n", steps[N - 1]);
  free(samples);
  return 0;
}
