// Reductions of several types, over teams and within them, and over more teams than the runtime has slots for.
enum { N = 5000 };

int main(void) {
  long sum = 0;
  double largest = -1;
  char all = 1;
  int bins[3] = {0}, teams = 0, within = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum) reduction(max : largest) reduction(&& : all)
  for (int i = 0; i < N; i++) {
    sum += i;
    largest = i % 97 > largest ? i % 97 : largest;
    all = all && i < N;
  }
#pragma omp target teams distribute parallel for num_teams(5) thread_limit(100) reduction(+ : bins[ : 3])
  for (int i = 0; i < 300; i++) bins[i % 3]++;
#pragma omp target teams distribute num_teams(1100) thread_limit(32) reduction(+ : teams)
  for (int i = 0; i < N; i++) teams++;
#pragma omp target parallel for num_threads(75) reduction(+ : within) map(within)
  for (int i = 0; i < N; i++) within += 2;
  return !(sum == N * (N - 1L) / 2 && largest == 96 && all && bins[2] == 100 && teams == N && within == 2 * N);
}
