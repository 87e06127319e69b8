// Recurses more deeply than the default stack of 1024 bytes allows.
#pragma omp declare target
__attribute__((noinline)) int paths(int depth) {
  volatile int kept = depth;
  return depth ? paths(depth - 1) + kept : 1;  //~ stack-overflow
}
#pragma omp end declare target

int main(int count, char **arguments) {
  int sum;
#pragma omp target map(from : sum)
  sum = paths(100 * count);
  return sum != 5051;
}
