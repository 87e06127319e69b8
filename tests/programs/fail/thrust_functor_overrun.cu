// Takes differences of neighbours in a Thrust functor. Wrong: the last element has no right neighbour.
#include <thrust/device_vector.h>
#include <thrust/tabulate.h>

struct Difference {
  const int *values;
  __device__ int operator()(int i) const {
    return values[i + 1] - values[i]; //~ out-of-bounds
  }
};

int main() {
  thrust::device_vector<int> values(1000, 1), differences(1000);
  thrust::tabulate(differences.begin(), differences.end(), Difference{values.data().get()});
}
