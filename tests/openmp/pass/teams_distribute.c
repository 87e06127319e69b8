// Teams with and without parallel regions, under each schedule, with sizes that fill no team.
enum { N = 1003 };

int main(void) {
  int a[N], wrong = 0;
#pragma omp target teams distribute num_teams(7) map(from : a)
  for (int i = 0; i < N; i++) a[i] = i;
#pragma omp target teams distribute parallel for dist_schedule(static, 50) schedule(static, 3)
  for (int i = 0; i < N; i++) a[i] += 1;
#pragma omp target teams distribute parallel for schedule(dynamic, 4) num_teams(3) thread_limit(64)
  for (int i = 0; i < N; i++) a[i] += 2;
#pragma omp target teams distribute parallel for schedule(guided) num_teams(2) thread_limit(256)
  for (int i = 0; i < N; i++) a[i] += 4;
#pragma omp target teams loop
  for (int i = 0; i < N; i++) a[i] += 8;
  for (int i = 0; i < N; i++) wrong += a[i] != i + 15;
  return wrong != 0;
}
