// Parallel regions inside each other, and in a function that is called from inside and outside one.
#include <omp.h>

enum { OUTER = 40, INNER = 5 };

#pragma omp declare target
__attribute__((noinline)) void count(int *row) {
  int level = omp_get_level();
#pragma omp parallel for
  for (int j = 0; j < INNER; j++) row[j] += omp_get_level() - level;
}
#pragma omp end declare target

int main(void) {
  int cells[2][OUTER][INNER] = {0}, wrong = 0;
#pragma omp target teams distribute num_teams(2) thread_limit(64)
  for (int team = 0; team < 2; team++) {
    count(cells[team][0]);
#pragma omp parallel for
    for (int i = 1; i < OUTER; i++) count(cells[team][i]);
  }
  // Only some threads come to the inner region.
#pragma omp target teams distribute parallel for num_teams(2) thread_limit(256)
  for (int i = 0; i < 7 * OUTER; i++) {
    if (i % 7 == 3) count(cells[0][i / 7]), count(cells[1][i / 7]);
  }
  for (int i = 0; i < 2 * OUTER * INNER; i++) wrong += cells[i / INNER / OUTER][i / INNER % OUTER][i % INNER] != 2;
  return wrong != 0;
}
