// Each GPU thread owns a 32 KiB scratch array whose address escapes, so the compiler globalizes it.
// It does not fit the shared-memory stack and comes from device malloc; 512 threads want 16 MiB of
// the default 8 MiB heap at once, so some get a null pointer and write through it.
#include <omp.h>
#include <stdio.h>

enum { THREADS = 512, SCRATCH = 4096, USED = 16 };

#pragma omp declare target
double *volatile workspace[THREADS];

__attribute__((noinline)) double sum_series(int t) {
  double scratch[SCRATCH]; //~ heap-exhausted
  workspace[t] = scratch;
#pragma omp barrier
  for (int k = 0; k < USED; k++) scratch[k] = t + k;
  double sum = 0;
  for (int k = 0; k < USED; k++) sum += workspace[t][k];
  return sum;
}
#pragma omp end declare target

int main(void) {
  double total[THREADS] = {0};
#pragma omp target teams num_teams(1) thread_limit(THREADS) map(tofrom : total)
#pragma omp parallel num_threads(THREADS)
  {
    int t = omp_get_thread_num();
    total[t] = sum_series(t);
  }
  printf("last total %g\n", total[THREADS - 1]);
  return 0;
}
