// Each GPU thread owns a small array whose address escapes, so it comes from device malloc. One
// team needs little, but the teams that the device runs at once need more than the 8 MiB heap.
#include <omp.h>
#include <stdio.h>

enum { TEAMS = 32, THREADS = 128, LENGTH = 256, USED = 2 };

#pragma omp declare target
double *volatile current[TEAMS * THREADS];

__attribute__((noinline)) double sum_series(int t) {
  double terms[LENGTH]; //~ heap-exhausted
  current[t] = terms;
#pragma omp barrier
  for (int k = 0; k < USED; k++) terms[k] = t + k;
  double sum = 0;
  for (int k = 0; k < USED; k++) sum += current[t][k];
  return sum;
}
#pragma omp end declare target

int main(void) {
  static double total[TEAMS * THREADS];
#pragma omp target teams num_teams(TEAMS) thread_limit(THREADS) map(tofrom : total)
#pragma omp parallel num_threads(THREADS)
  {
    int t = omp_get_team_num() * THREADS + omp_get_thread_num();
    total[t] = sum_series(t);
  }
  printf("last total %g\n", total[TEAMS * THREADS - 1]);
  return 0;
}
