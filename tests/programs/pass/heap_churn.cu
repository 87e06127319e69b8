// Allocates and frees many times the heap's size, and walks a list whose nodes point at each other.
// Correct: little is live at once, and the one null is tested.
struct Node { Node *next; int value; };

__global__ void churn(int *failures) {
  for (int round = 0; round < 12; round++) {
    volatile char *scratch = static_cast<char *>(malloc(32 << 10));
    if (!scratch) atomicAdd(failures, 1);
    else scratch[(32 << 10) - 1] = 1;
    free(const_cast<char *>(scratch));
  }
  Node *head = nullptr;
  for (int value = 1; value <= 20; value++) head = new Node{head, value};
  int sum = 0;
  while (Node *node = head) {
    sum += node->value;
    head = node->next;
    delete node;
  }
  void *huge = malloc(size_t(1) << 32);
  if (sum != 210 || huge) atomicAdd(failures, 1);
}

int main() {
  int *failures, got = -1;
  cudaMalloc(&failures, sizeof(int));
  cudaMemset(failures, 0, sizeof(int));
  churn<<<2, 32>>>(failures);
  cudaMemcpy(&got, failures, sizeof got, cudaMemcpyDeviceToHost);
  cudaFree(failures);
  return got != 0;
}
