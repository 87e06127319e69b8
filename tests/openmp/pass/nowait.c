// Target tasks on several host threads and streams, ordered by their dependences.
enum { N = 600, PARTS = 4 };

int main(void) {
  static int a[PARTS][N], b[PARTS][N];
  int wrong = 0;
  for (int part = 0; part < PARTS; part++) {
    int *x = a[part], *y = b[part];
#pragma omp target enter data map(alloc : x[ : N], y[ : N]) nowait depend(out : x[0])
#pragma omp target teams distribute parallel for nowait depend(inout : x[0])
    for (int i = 0; i < N; i++) x[i] = i + part;
#pragma omp target teams distribute parallel for nowait depend(in : x[0]) depend(out : y[0])
    for (int i = 0; i < N; i++) y[i] = x[N - 1 - i];
#pragma omp target exit data map(from : y[ : N]) map(delete : x[ : N]) nowait depend(in : y[0])
  }
#pragma omp taskwait
#pragma omp parallel for num_threads(PARTS)
  for (int part = 0; part < PARTS; part++) {
#pragma omp target teams distribute parallel for map(b[part][ : N])
    for (int i = 0; i < N; i++) b[part][i] -= part;
  }
  for (int i = 0; i < PARTS * N; i++) wrong += b[i / N][i % N] != N - 1 - i % N;
  return wrong != 0;
}
