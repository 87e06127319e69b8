// Memory that belongs to a team or a thread: an allocator's, `malloc`'s, and small variables that escape.
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { TEAMS = 4, THREADS = 32 };

#pragma omp declare target
int *volatile published[TEAMS][THREADS];

__attribute__((noinline)) int exchange(int team, int thread) {
  int own[3] = {thread, 1, 2};
  published[team][thread] = own;
#pragma omp barrier
  int *other = published[team][(thread + 1) % THREADS], sum = 0;
  for (int *at = other; at != other + 3; at++) sum += *at;
#pragma omp barrier
  return sum;
}
#pragma omp end declare target

int main(void) {
  int sums[TEAMS][THREADS];
#pragma omp target teams num_teams(TEAMS) thread_limit(2 * THREADS) map(from : sums)
  {
    int tile[THREADS], team = omp_get_team_num();
#pragma omp allocate(tile) allocator(omp_pteam_mem_alloc)
#pragma omp parallel num_threads(THREADS)
    {
      int thread = omp_get_thread_num(), *volatile block = malloc(2 * sizeof(int));
      block[1] = exchange(team, thread);
      tile[thread] = block[1] + exchange(team, thread);
      free(block);
#pragma omp barrier
      sums[team][thread] = tile[THREADS - 1 - thread];
    }
    if (team == 0) printf("team %d is done\n", team);
  }
  return sums[3][0] != 6 || sums[0][31] != 8;
}
