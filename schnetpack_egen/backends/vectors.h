// The widest vector that the compiler was told of, and how the kernels share their work among threads.
#pragma once
#include <algorithm>
#include <cstdint>
#include <vector>

#ifndef REAL
#define REAL float
#endif
typedef REAL Real;
#if defined(__AVX512F__)
constexpr int LANES = 64 / sizeof(Real);
#elif defined(__AVX__)
constexpr int LANES = 32 / sizeof(Real);
#else
constexpr int LANES = 16 / sizeof(Real);
#endif
typedef Real Vec __attribute__((vector_size(sizeof(Real) * LANES), aligned(sizeof(Real)), may_alias));
typedef int64_t Index;

static inline Vec &at(const Real *p) { return *(Vec *)p; }

// In halves, since a running sum would wait for each addition in turn.
template <int N = LANES>
static inline Real total(const Real *lanes) {
  if constexpr (N == 2) {
    return lanes[0] + lanes[1];
  } else {
    typedef Real Half __attribute__((vector_size(sizeof(Real) * N / 2), aligned(sizeof(Real)), may_alias));
    const Half sum = *(const Half *)lanes + *(const Half *)(lanes + N / 2);
    return total<N / 2>((const Real *)&sum);
  }
}

// The edges of atom a are order[starts[a]] to order[starts[a + 1] - 1], and `others` has their other ends.
struct Grouped {
  const Index *starts, *order, *others;
};

// Calls `work(first atom, end, sums)` on runs of atoms with about equally many edges. Each run adds to `size`
// sums of its own, which go into `out` in a fixed order. The runs depend on the graph alone, so no result
// depends on the number of threads.
template <class Work>
static void in_runs(const Index *starts, Index atoms, Index threads, Real *out, Index size, Work work) {
  const Index edges = starts[atoms];
  Index runs = 1;
  while (runs < 64 && edges >= 800 * runs * runs) runs *= 2;
  auto boundary = [&](Index run) {
    return run == runs ? atoms : std::lower_bound(starts, starts + atoms, edges * run / runs) - starts;
  };
  std::vector<Real> sums((runs - 1) * size);
  std::fill(out, out + size, Real(0));
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (runs > 1)
  for (Index run = 0; run < runs; run++)
    work(boundary(run), boundary(run + 1), run ? sums.data() + (run - 1) * size : out);
  for (Index run = 1; run < runs; run++)
    for (Index n = 0; n < size; n++) out[n] += sums[(run - 1) * size + n];
}
