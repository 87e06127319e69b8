// Lambdas that capture by value and by reference, a member function, a mapper and a user-defined reduction.
#include <vector>

struct Range {
  int low = 1 << 30, high = 0;
};
#pragma omp declare reduction(widen : Range : omp_out = {omp_in.low < omp_out.low ? omp_in.low : omp_out.low, \
                                                  omp_in.high > omp_out.high ? omp_in.high : omp_out.high})

struct View {
  int *data;
  int size;
  void add(int amount) {
#pragma omp target teams distribute parallel for map(data[ : size])
    for (int i = 0; i < size; i++) data[i] += amount;
  }
};
#pragma omp declare mapper(View view) map(view, view.data[ : view.size])

template <class Body> void for_each(int count, Body body) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < count; i++) body(i);
}

inline void fill(int *data, int size, int step) {
#pragma omp target data map(data[ : size])
  for_each(size, [=](int i) { data[i] = step * i; });
}

int main() {
  std::vector<int> numbers(333);
  View view{numbers.data(), int(numbers.size())};
  fill(view.data, view.size, 3);
  view.add(5);
  Range range;
#pragma omp target teams distribute parallel for map(to : view) reduction(widen : range)
  for (int i = 0; i < view.size; i++) {
    int own = view.data[i];
    auto include = [&](Range &into) { into = {own < into.low ? own : into.low, own > into.high ? own : into.high}; };
    include(range);
  }
  return !(range.low == 5 && range.high == 332 * 3 + 5);
}
