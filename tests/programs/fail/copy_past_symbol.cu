// Uploads two coefficients to the end of a table. Wrong: the offset leaves room for only one.
__constant__ int table[8];

int main() {
  const int last[2] = {1, 2};
  cudaMemcpyToSymbol(table, last, sizeof last, 7 * sizeof(int)); //~ out-of-bounds
}
