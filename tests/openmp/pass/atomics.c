// Each form of `omp atomic`, on several widths.
// clang: -fopenmp-version=51
enum { N = 700 };

int main(void) {
  int next = 0, seen[N] = {0}, flag = 0, largest = 0, wrong = 0;
  double total = 0;
  short narrow[3] = {0};
#pragma omp target teams distribute parallel for map(next, flag, total, largest)
  for (int i = 0; i < N; i++) {
    int own, found;
#pragma omp atomic capture
    own = next++;
    seen[own] = 1;
#pragma omp atomic
    total += 0.5;
#pragma omp atomic
    narrow[i % 3] += 1;
#pragma omp atomic write
    flag = i + 1;
#pragma omp atomic read
    found = flag;
#pragma omp atomic compare
    if (largest < i + (found == 0)) { largest = i + (found == 0); }
  }
  for (int i = 0; i < N; i++) wrong += !seen[i];
  return wrong || total != N / 2 || narrow[2] != N / 3 || largest != N - 1;
}
