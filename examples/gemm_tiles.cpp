// A custom GEMM that reports each finished tile, so that the all-reduce starts while the GEMM still runs:
//
//   mpirun -np 2 gemm_tiles
//
// For a GPU, compile it as HIP or CUDA.

#include <mpi.h>
#include <tutti/mpi.h>
#include <tutti/overlap.h>

#include <cmath>
#include <vector>

#include "device.h"

namespace {

constexpr int kRows = 1024;
constexpr int kColumns = 256;
constexpr int kDepth = 64;  // the rank's share of the inner dimension
constexpr int kTile = 16;

struct Factors {
  const float* a;  // kRows x kDepth
  const float* b;  // kDepth x kColumns
};

#if TUTTI_BACKEND_HOST

void multiply(Factors factors, float* c, tuttiTiles_t tiles, tuttiStream_t /*stream: NULL, so no queue*/) {
  for (int top = 0; top < kRows; top += kTile) {
    for (int i = top * kColumns; i < (top + kTile) * kColumns; ++i) {
      c[i] = 0;
      for (int k = 0; k < kDepth; ++k)
        c[i] += factors.a[i / kColumns * kDepth + k] * factors.b[k * kColumns + i % kColumns];
    }
    tuttiTileReady(tiles, top, kTile, kColumns);
  }
}

#else

// One block per tile. Blocks tend to start in order, so the first rows finish first.
__global__ void multiply_tile(Factors factors, float* c, tuttiTiles_t tiles) {
  const unsigned row = blockIdx.y * kTile + threadIdx.y;
  const unsigned column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < kDepth; ++k) sum += factors.a[row * kDepth + k] * factors.b[k * kColumns + column];
  c[row * kColumns + column] = sum;
  tuttiTileReady(tiles, blockIdx.y * kTile, kTile, kTile);
}

void multiply(Factors factors, float* c, tuttiTiles_t tiles, tuttiStream_t stream) {
  multiply_tile<<<dim3(kColumns / kTile, kRows / kTile), dim3(kTile, kTile), 0, stream>>>(factors, c, tiles);
}

#endif

// With TUTTI_OVERLAP_TILES, Tutti calls this once, for all rows.
ncclResult_t gemm(const tuttiRows_t* rows, void* user, tuttiStream_t stream) {
  multiply(*static_cast<Factors*>(user), static_cast<float*>(rows->data), rows->tiles, stream);
  return ncclSuccess;
}

float* allocate(int count) {
  void* buffer = nullptr;
  check(ncclMemAlloc(&buffer, count * sizeof(float)));
  return static_cast<float*>(buffer);
}

// Makes every element of row r `factor` * (r + 1).
void fill(float* matrix, int rows, int columns, int factor) {
  std::vector<float> values;
  for (int row = 0; row < rows; ++row)
    values.insert(values.end(), columns, static_cast<float>(factor * (row + 1)));
  copy(matrix, values.data(), values.size() * sizeof(float));
}

// Counts the elements of `c` that differ from the product of two matrices made by fill().
int count_wrong(const float* c, int factor) {
  std::vector<float> values(kRows * kColumns);
  copy(values.data(), c, values.size() * sizeof(float));
  int wrong = 0;
  for (int i = 0; i < kRows * kColumns; ++i) {
    const int row = i / kColumns;
    const double expected = factor * (row + 1.0) * kDepth * (kDepth + 1) / 2;
    if (!(std::abs(values[i] / expected - 1) < 1e-5)) ++wrong;
  }
  return wrong;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  use_device(rank);
  ncclComm_t comm = nullptr;
  check(tuttiCommInitMpi(&comm, MPI_COMM_WORLD, nullptr));

  float* a = allocate(kRows * kDepth);
  float* b = allocate(kDepth * kColumns);
  float* c = allocate(kRows * kColumns);
  fill(a, kRows, kDepth, 0);
  fill(b, kDepth, kColumns, 1);
  Factors factors{a, b};

  // The 4 is the number of chunks. With 0, Tutti would choose the number itself, or not overlap at all.
  const tuttiOverlapConfig_t config{tuttiGemmAllReduce, kRows, kColumns, ncclFloat, 4, 0,
                                    TUTTI_OVERLAP_TILES};
  const tuttiOverlapArgs_t args{gemm, &factors, c, nullptr, nullptr};
  tuttiOverlap_t overlap = nullptr;
  check(tuttiOverlapCreate(&overlap, comm, &config, &args, nullptr));

  int wrong = 0;
  for (const int factor : {1, -1, 1}) {
    fill(a, kRows, kDepth, factor);
    check(tuttiOverlapLaunch(overlap, &args, nullptr));
    wrong += count_wrong(c, factor * ranks);
  }
  double chunks = 0;
  check(tuttiOverlapGetStat(overlap, tuttiOverlapChunks, &chunks));
  printf("rank %d: %.0f chunks, %d wrong\n", rank, chunks, wrong);

  check(tuttiOverlapDestroy(overlap));
  for (float* buffer : {a, b, c}) check(ncclMemFree(buffer));
  check(ncclCommDestroy(comm));
  MPI_Finalize();
  return wrong == 0 ? 0 : 1;
}
