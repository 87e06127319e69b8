// Texels are checked like any other memory.
// nvcc: -O2
// engines: cpu
__global__ void decide(cudaTextureObject_t texture, int *out) { if (tex2D<int>(texture, 0, 0)) *out = 1; } //~ uninitialized
__global__ void overrun(cudaSurfaceObject_t surface) { surf2Dwrite(1, surface, 4 * threadIdx.x, 0); } //~ out-of-bounds
__global__ void collide(cudaSurfaceObject_t surface) { surf2Dwrite(threadIdx.x, surface, 0, 1); } //~ data-race
__global__ void oversized(cudaTextureObject_t texture, int *out) { *out = tex1Dfetch<int>(texture, 5); } //~ out-of-bounds
__global__ void late(cudaTextureObject_t texture, int *out) { *out = tex2D<int>(texture, 0, 0); } //~ use-after-free

int main() {
    int *out, host[16] = {};
    cudaMalloc(&out, sizeof(int));
    cudaChannelFormatDesc channels = cudaCreateChannelDesc<int>();
    cudaArray_t array, forgotten;
    cudaMallocArray(&array, &channels, 4, 2, cudaArraySurfaceLoadStore);
    cudaMallocArray(&forgotten, &channels, 4); //~ leak
    cudaResourceDesc resource = {cudaResourceTypeArray, {{array}}}, memory = {cudaResourceTypeLinear};
    memory.res.linear = {out, channels, 64};
    cudaTextureDesc description = {};
    cudaTextureObject_t texture, linear;
    cudaSurfaceObject_t surface;
    cudaCreateTextureObject(&texture, &resource, &description, nullptr);
    cudaCreateTextureObject(&linear, &memory, &description, nullptr);
    cudaCreateSurfaceObject(&surface, &resource);

    decide<<<1, 1>>>(texture, out);
    overrun<<<1, 5>>>(surface);
    collide<<<1, 2>>>(surface);
    oversized<<<1, 1>>>(linear, out);
    cudaMemcpy2DToArray(array, 4, 0, host, 16, 16, 1, cudaMemcpyHostToDevice); //~ api-error
    cudaFreeArray(array);
    late<<<1, 1>>>(texture, out);
    cudaFree(out);
}
