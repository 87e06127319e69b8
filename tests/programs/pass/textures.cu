// Arrays, textures and surfaces, against values worked out from the programming guide's formulas.
// nvcc: -O2 -Wno-deprecated-declarations
#include <cassert>

#define CHECK(call) assert((call) == cudaSuccess)

__global__ void flat(cudaTextureObject_t filtered, cudaTextureObject_t wrapped, cudaTextureObject_t bordered) {
    assert(tex2D<float>(filtered, 1.5f, 0.5f) == 1 && tex2D<float>(filtered, 1.75f, 1.0f) == 3.25f);
    assert(tex2D<float>(filtered, -9, 9) == 4);
    float4 corners = tex2Dgather<float4>(filtered, 2, 1);
    assert(corners.x == 5 && corners.y == 6 && corners.z == 2 && corners.w == 1);
    assert(tex2D<float>(wrapped, 1.3f, -0.1f) == 1);
    assert(tex2D<float>(bordered, 0, 0.5f) == 50 && tex2D<float>(bordered, 9, 9) == 100);
}

__global__ void linear(cudaTextureObject_t integers, cudaTextureObject_t fractions) {
    char2 pair = tex1Dfetch<char2>(integers, threadIdx.x);
    assert(threadIdx.x == 0 ? pair.x == -128 && pair.y == 127 : pair.x == 0 && pair.y == 0);
    float2 scaled = tex1Dfetch<float2>(fractions, 0);
    assert(scaled.x == -1 && scaled.y == 1);
}

__global__ void deep(cudaTextureObject_t volume, cudaTextureObject_t layers, cudaTextureObject_t cube) {
    assert(tex3D<float>(volume, 1, 1, 1) == 3.5f && tex2DLayered<float>(layers, 1.5f, 0.5f, 2) == 9);
    assert(texCubemap<float>(cube, 1, 0.5f, 0.5f) == 0 && texCubemap<float>(cube, 0.5f, -1, 0.5f) == 13);
}

__global__ void paint(cudaSurfaceObject_t surface) {
    surf2Dwrite(10.0f * threadIdx.x, surface, 4 * threadIdx.x, 1, cudaBoundaryModeZero);
    __syncthreads();
    assert(surf2Dread<float>(surface, 400, 7, cudaBoundaryModeClamp) == 30);
    assert(surf2Dread<float>(surface, -4, 0, cudaBoundaryModeZero) == 0);
}

// The levels are 4, 2 and 1 texels wide, and hold the numbers from 0 on.
__global__ void detailed(cudaTextureObject_t nearest, cudaTextureObject_t blended, cudaTextureObject_t viewed) {
    const float by_level[] = {3, 5, 6, 6};
    assert(tex2DLod<float>(nearest, 0.9f, 0.1f, threadIdx.x) == by_level[threadIdx.x]);
    assert(tex2DLod<float>(nearest, 0.9f, 0.1f, 0.75f) == 5 && tex2DLod<float>(blended, 0.9f, 0.1f, 0.5f) == 4);
    assert(tex2DGrad<float>(nearest, 0.9f, 0.1f, {0.5f, 0}, {0, 0}) == 5 && tex2D<float>(nearest, 0.9f, 0.1f) == 3);
    assert(tex2DLod<unsigned>(viewed, 0.1f, 0.1f, 0) == __float_as_uint(4));
    bool is_resident = false;
    assert(tex2D<float>(nearest, 0.1f, 0.1f, &is_resident) == 0 && is_resident);
    float4 moved;
    asm("tex.2d.v4.f32.f32 {%0, %1, %2, %3}, [%4, {%5, %5}], {2, 0};"
        : "=f"(moved.x), "=f"(moved.y), "=f"(moved.z), "=f"(moved.w) : "l"(nearest), "f"(0.1f));
    assert(moved.x == 2);
}

__global__ void queries(cudaTextureObject_t texture) {
    unsigned levels, width, coarser;
    asm("txq.num_mipmap_levels.b32 %0, [%1];" : "=r"(levels) : "l"(texture));
    asm("txq.width.b32 %0, [%1];" : "=r"(width) : "l"(texture));
    asm("txq.level.width.b32 %0, [%1], %2;" : "=r"(coarser) : "l"(texture), "r"(1));
    assert(levels == 3 && width == 4 && coarser == 2);
}

__global__ void colours(cudaSurfaceObject_t surface) {
    asm volatile("sust.p.2d.v4.b32.trap [%0, {%1, %2}], {%3, %4, %2, %3};" :: "l"(surface), "r"(1), "r"(0), "r"(188), "r"(300));
}

__global__ void reduce(cudaSurfaceObject_t surface) {
    if (threadIdx.x < 2) surf2Dwrite(5, surface, 4 * threadIdx.x, 0);
    __syncthreads();
    asm volatile("sured.b.add.2d.u32.trap [%0, {%1, %1}], %2;" :: "l"(surface), "r"(0), "r"(threadIdx.x) : "memory");
    asm volatile("sured.b.min.2d.s32.zero [%0, {%1, %2}], %3;" :: "l"(surface), "r"(4 + 4 * threadIdx.x), "r"(0), "r"(-7) : "memory");
}

__global__ void light(cudaTextureObject_t texture) {
    float4 colour = tex2D<float4>(texture, 1, 0);
    assert(fabsf(colour.x - 0.5029f) < 0.002f && colour.z == 0 && colour.w == 188 / 255.0f);
    assert(colour.y == 1);
}

cudaTextureObject_t texture(cudaResourceDesc resource, cudaTextureDesc description, cudaResourceViewDesc *view = nullptr) {
    cudaTextureObject_t object;
    CHECK(cudaCreateTextureObject(&object, &resource, &description, view));
    return object;
}

cudaResourceDesc in(cudaArray_t array) { return {cudaResourceTypeArray, {{array}}}; }

void mipmaps(const float *values) {
    cudaChannelFormatDesc single = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {cudaResourceTypeMipmappedArray}, told;
    CHECK(cudaMallocMipmappedArray(&resource.res.mipmap.mipmap, &single, {4, 1, 0}, 3));
    for (int level = 0, width = 4; level < 3; level++, values += width, width /= 2) {
        cudaArray_t array;
        CHECK(cudaGetMipmappedArrayLevel(&array, resource.res.mipmap.mipmap, level));
        CHECK(cudaMemcpyToArray(array, 0, 0, values, width * sizeof(float), cudaMemcpyHostToDevice));
    }
    cudaTextureDesc nearest = {}, blended;
    nearest.normalizedCoords = 1, nearest.maxMipmapLevelClamp = 2;
    blended = nearest, blended.mipmapFilterMode = cudaFilterModeLinear;
    cudaResourceViewDesc coarse_bits = {cudaResViewFormatUnsignedInt1, 4, 1, 0, 1, 2};
    cudaTextureObject_t object = texture(resource, blended);
    detailed<<<1, 4>>>(texture(resource, nearest), object, texture(resource, nearest, &coarse_bits));
    queries<<<1, 1>>>(object);  // An H100's driver 580 refuses this launch, so `txq` follows the ISA alone.
    CHECK(cudaGetTextureObjectResourceDesc(&told, object));
    CHECK(cudaGetTextureObjectTextureDesc(&nearest, object));
    assert(told.res.mipmap.mipmap == resource.res.mipmap.mipmap && nearest.mipmapFilterMode == cudaFilterModeLinear);
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFreeMipmappedArray(resource.res.mipmap.mipmap));
}

void formatted_colours() {
    cudaChannelFormatDesc bytes = cudaCreateChannelDesc<uchar4>();
    cudaArray_t array;
    cudaSurfaceObject_t surface;
    CHECK(cudaMallocArray(&array, &bytes, 2, 1, cudaArraySurfaceLoadStore));
    cudaResourceDesc resource = in(array);
    cudaTextureDesc encoded = {};
    encoded.readMode = cudaReadModeNormalizedFloat, encoded.sRGB = 1;
    CHECK(cudaCreateSurfaceObject(&surface, &resource));
    colours<<<1, 1>>>(surface);
    light<<<1, 1>>>(texture(resource, encoded));
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaFreeArray(array));
}

void reductions() {
    cudaChannelFormatDesc integers = cudaCreateChannelDesc<int>();
    cudaArray_t array;
    cudaSurfaceObject_t surface;
    int out[2];
    CHECK(cudaMallocArray(&array, &integers, 2, 1, cudaArraySurfaceLoadStore));
    cudaResourceDesc resource = in(array);
    CHECK(cudaCreateSurfaceObject(&surface, &resource));
    reduce<<<1, 64>>>(surface);
    CHECK(cudaMemcpyFromArray(out, array, 0, 0, sizeof out, cudaMemcpyDeviceToHost));
    assert(out[0] == 5 + 63 * 32 && out[1] == -7);
    CHECK(cudaFreeArray(array));
}

int main() {
    float values[24], out[8];
    for (int i = 0; i < 24; i++) values[i] = i;
    cudaChannelFormatDesc single = cudaCreateChannelDesc<float>();
    cudaArray_t plane, stacks[3];
    CHECK(cudaMallocArray(&plane, &single, 4, 2, cudaArraySurfaceLoadStore | cudaArrayTextureGather));
    CHECK(cudaMemcpyToArray(plane, 0, 0, values, 4, cudaMemcpyHostToDevice));
    CHECK(cudaMemcpyToArray(plane, 4, 0, values + 1, 28, cudaMemcpyHostToDevice));

    cudaTextureDesc filtered = {{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
    cudaTextureDesc wrapped = {{cudaAddressModeWrap, cudaAddressModeMirror}};
    wrapped.normalizedCoords = 1;
    cudaTextureDesc bordered = {{cudaAddressModeBorder, cudaAddressModeBorder}, cudaFilterModeLinear};
    bordered.borderColor[0] = 100;
    flat<<<1, 1>>>(texture(in(plane), filtered), texture(in(plane), wrapped), texture(in(plane), bordered));

    char2 *pair, extremes = {-128, 127};
    CHECK(cudaMalloc(&pair, sizeof extremes));
    CHECK(cudaMemcpy(pair, &extremes, sizeof extremes, cudaMemcpyHostToDevice));
    cudaResourceDesc memory = {cudaResourceTypeLinear};
    memory.res.linear = {pair, cudaCreateChannelDesc<char2>(), sizeof extremes};
    cudaTextureDesc fractions = {};
    fractions.readMode = cudaReadModeNormalizedFloat;
    linear<<<1, 40>>>(texture(memory, {}), texture(memory, fractions));

    const unsigned flags[] = {0, cudaArrayLayered, cudaArrayCubemap};
    for (int i = 0; i < 3; i++) {
        cudaMemcpy3DParms copy = {};
        copy.extent = {2, 2, 6};
        CHECK(cudaMalloc3DArray(&stacks[i], &single, copy.extent, flags[i]));
        copy.srcPtr = {values, 8, 2, 2}, copy.dstArray = stacks[i], copy.kind = cudaMemcpyHostToDevice;
        CHECK(cudaMemcpy3D(&copy));
    }
    deep<<<1, 1>>>(texture(in(stacks[0]), filtered), texture(in(stacks[1]), {}), texture(in(stacks[2]), wrapped));

    cudaSurfaceObject_t surface;
    cudaResourceDesc resource = in(plane);
    CHECK(cudaCreateSurfaceObject(&surface, &resource));
    paint<<<1, 8>>>(surface);
    CHECK(cudaMemcpy2DFromArray(out, 8, plane, 8, 0, 8, 2, cudaMemcpyDeviceToHost));
    assert(out[0] == 2 && out[1] == 3 && out[2] == 20 && out[3] == 30);
    cudaMemcpy3DBatchOp column = {{cudaMemcpyOperandTypeArray}, {cudaMemcpyOperandTypePointer}, {1, 2, 1}};
    column.src.op.array = {plane, {1, 0, 0}}, column.dst.op.ptr.ptr = out;
    column.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
    CHECK(cudaMemcpy3DBatchAsync(1, &column, 0, cudaStreamPerThread));
    CHECK(cudaDeviceSynchronize());
    assert(out[0] == 1 && out[1] == 10);
    CHECK(cudaDestroySurfaceObject(surface));
    CHECK(cudaFreeArray(plane));
    for (cudaArray_t array : stacks) CHECK(cudaFreeArray(array));
    CHECK(cudaFree(pair));
    mipmaps(values);
    formatted_colours();
    reductions();
    CHECK(cudaGetLastError());
}
