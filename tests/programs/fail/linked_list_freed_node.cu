// Frees a list on the device heap. Wrong: it follows a node's link after freeing the node.
struct Node { Node *next; int value; };

__global__ void build_and_drop(int *out, int length) {
  Node *head = nullptr;
  for (int i = 0; i < length; i++) head = new Node{head, i};
  Node *second = head->next;
  *(Node *volatile *)out = head;
  delete head;
  out[2] = (*(Node *volatile *)out)->value; //~ use-after-free
  while (second) {
    Node *next = second->next;
    delete second;
    second = next;
  }
}

int main() {
  int *out;
  cudaMalloc(&out, 16);
  build_and_drop<<<1, 1>>>(out, 5);
  cudaFree(out);
}
