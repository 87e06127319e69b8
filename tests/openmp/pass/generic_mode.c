// Each team's first thread runs alone between parallel regions, and shares its variables with the workers.
// clang: -Xoffload-linker -mllvm=-openmp-opt-disable-spmdization
#include <omp.h>

enum { ROWS = 6, COLUMNS = 150 };

#pragma omp declare target
__attribute__((noinline)) int weigh(int row, int length) {
  int small[4] = {row, 1, 2, 3}, varying[400], sum = 0;
#pragma omp parallel for
  for (int i = 0; i < length; i++) varying[i] = small[i % 4];
#pragma omp parallel for reduction(+ : sum)
  for (int i = 0; i < length; i++) sum += varying[length - 1 - i];
  return sum;
}
#pragma omp end declare target

int main(void) {
  int sums[ROWS], wrong = 0;
#pragma omp target teams distribute num_teams(3) thread_limit(96) map(from : sums)
  for (int row = 0; row < ROWS; row++) {
    int scratch[COLUMNS];
#pragma omp parallel for
    for (int column = 0; column < COLUMNS; column++) scratch[column] = column;
    sums[row] = scratch[COLUMNS - 1] + weigh(row, 8);
    scratch[1] = weigh(row, 4);
#pragma omp parallel num_threads(40)
    if (omp_get_thread_num() == 3) scratch[0] = scratch[1];
    sums[row] += scratch[0] + weigh(0, 400);
  }
  for (int row = 0; row < ROWS; row++) wrong += sums[row] != COLUMNS - 1 + 3 * (row + 6) + 600;
  return wrong != 0;
}
