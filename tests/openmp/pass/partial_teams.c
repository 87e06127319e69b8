// Parallel regions that use only some of a team's threads, with barriers, `single`, `masked` and sections.
#include <omp.h>

enum { TEAMS = 3, THREADS = 96 };

int main(void) {
  int cells[TEAMS][THREADS] = {0}, sums[TEAMS] = {0}, wrong = 0;
#pragma omp target teams num_teams(TEAMS) thread_limit(THREADS)
  {
    int *own = cells[omp_get_team_num()], *sum = &sums[omp_get_team_num()];
#pragma omp parallel num_threads(64)
    {
      own[omp_get_thread_num()] = 1;
#pragma omp barrier
#pragma omp single
      for (int i = 0; i < omp_get_num_threads(); i++) *sum += own[i];
#pragma omp masked
      *sum -= omp_get_num_threads();
    }
#pragma omp parallel num_threads(5)
    own[omp_get_thread_num()] += 1;
#pragma omp parallel num_threads(1)
    *sum += 1;
#pragma omp parallel sections
    {
      own[90] = 7;
#pragma omp section
      own[91] = 8;
    }
  }
  for (int team = 0; team < TEAMS; team++) wrong += sums[team] != 1 || cells[team][0] != 2 || cells[team][91] != 8;
  return wrong != 0;
}
