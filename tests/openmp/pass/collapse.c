// Sweeps of a stencil over collapsed loops, with private, firstprivate and lastprivate variables.
enum { ROWS = 37, COLUMNS = 29 };

int main(void) {
  float from[ROWS][COLUMNS], to[ROWS][COLUMNS] = {0}, weights[2] = {0.5f, 0.125f}, sides;
  int last = 0;
  for (int i = 0; i < ROWS * COLUMNS; i++) from[i / COLUMNS][i % COLUMNS] = i;
#pragma omp target teams distribute parallel for collapse(2) map(to : from) private(sides) firstprivate(weights)
  for (int row = 1; row < ROWS - 1; row++)
    for (int column = 1; column < COLUMNS - 1; column++) {
      sides = from[row - 1][column] + from[row + 1][column] + from[row][column - 1] + from[row][column + 1];
      to[row][column] = weights[0] * from[row][column] + weights[1] * sides;
    }
#pragma omp target parallel for collapse(2) lastprivate(last) map(last)
  for (int row = 0; row < ROWS; row++)
    for (int column = 0; column < COLUMNS; column++) last = row + column;
  return !(to[5][7] == from[5][7] && to[0][3] == 0 && last == ROWS + COLUMNS - 2);
}
