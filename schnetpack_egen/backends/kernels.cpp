// EGenNet's gather, gate and scatter for the CPU. Nothing is stored per edge and channel: the backward
// pass recomputes the gates. Edges are sorted by receiver and the width is a multiple of 16.
#include <algorithm>
#include <cmath>
#include <vector>

#include "vectors.h"

// Field order matches `_Block` in native.py. Gradients use the same struct; the first block has no
// `mixed` and no `norm_gate`.
struct Block {
  float *radial_weight;  // (rbf, gates)
  float *bias;           // (gates)
  float *receiver;       // (elements, width)
  float *sender;         // (elements, width)
  float *kind;           // (kinds, width)
  float *psi_n;          // (atoms, width)
  float *mixed;          // (atoms, 3, width): Theta v
  float *norm_gate;      // (atoms, gates): W_n |v|
};

struct Graph {
  Index atoms, width, rbf;
  const Index *starts, *senders, *numbers, *kinds;
  const float *vectors, *radial, *envelope;
};

// The twelfth convergent of Lambert's continued fraction: within 3e-7 of tanh everywhere.
static inline Vec fast_tanh(Vec x) {
  const Vec limit = Vec{} + 8.3f;
  x = x > limit ? limit : x;
  x = x < -limit ? -limit : x;
  const Vec s = x * x;
  const Vec p = ((((78.f * s + 75075.f) * s + 18378360.f) * s + 1571349780.f) * s + 45831035250.f) * s + 316234143225.f;
  const Vec q = (((((s + 3003.f) * s + 1351350.f) * s + 192972780.f) * s + 9820936125.f) * s + 151242416325.f) * s +
                316234143225.f;
  return x * p / q;
}

static inline Vec smooth_norm(const Vec v[3], float softening) {
  Vec n = v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + softening;
  for (int l = 0; l < LANES; l++) n[l] = __builtin_sqrtf(n[l]);
  return n;
}

// Edges are taken a few at a time, so that their sums over the radial basis run side by side.
constexpr int GROUP = 4;

// gates[e - begin][gate channel] for the edges begin..end, and possibly some past `end`.
template <int GATES>
static void compute_gates(const Graph &g, const Block &p, Index begin, Index end, float *gates) {
  const Index C = g.width, G = GATES * C;
  for (Index first = begin; first < end; first += GROUP) {
    Index e[GROUP];
    for (int k = 0; k < GROUP; k++) e[k] = std::min(first + k, end - 1);
    for (Index c = 0; c < C; c += LANES) {
      Vec sum[GROUP][GATES];
      for (int k = 0; k < GROUP; k++)
        for (int h = 0; h < GATES; h++) {
          sum[k][h] = at(p.bias + h * C + c);
          if (GATES == 2) sum[k][h] += at(p.norm_gate + g.senders[e[k]] * G + h * C + c);
        }
      for (Index r = 0; r < g.rbf; r++)
        for (int h = 0; h < GATES; h++) {
          const Vec w = at(p.radial_weight + r * G + h * C + c);
          for (int k = 0; k < GROUP; k++) sum[k][h] += g.radial[e[k] * g.rbf + r] * w;
        }
      for (int k = 0; k < GROUP; k++)
        for (int h = 0; h < GATES; h++) at(gates + (first - begin + k) * G + h * C + c) = fast_tanh(sum[k][h]);
    }
  }
}

// Calls `visit(i, gates of i's edges)` for each atom, and after each run of atoms
// `finish(first edge, last edge, their gates)`. A run's gates fit the cache.
template <int GATES, class Visit, class Finish>
static void for_each_atom(const Graph &g, const Block &p, Visit visit, Finish finish) {
  std::vector<float> gates;
  for (Index from = 0, stop; from < g.atoms; from = stop) {
    const Index begin = g.starts[from];
    for (stop = from + 1; stop < g.atoms && g.starts[stop + 1] - begin <= 24;) stop++;
    gates.resize(std::max<size_t>(gates.size(), (g.starts[stop] - begin + GROUP) * GATES * g.width));
    compute_gates<GATES>(g, p, begin, g.starts[stop], gates.data());
    for (Index i = from; i < stop; i++) visit(i, gates.data() + (g.starts[i] - begin) * GATES * g.width);
    finish(begin, g.starts[stop], gates.data());
  }
}

static inline Vec edge_weight(const Graph &g, const Block &p, Index i, Index e, Index c) {
  const Index C = g.width;
  return g.envelope[e] * (at(p.receiver + g.numbers[i] * C + c) + at(p.sender + g.numbers[g.senders[e]] * C + c) +
                          at(p.kind + g.kinds[e] * C + c));
}

template <int GATES>
static void forward(const Graph &g, const Block &p, float softening, float *out, float *norms) {
  const Index C = g.width;
  auto visit = [&](Index i, const float *gates) {
    for (Index c = 0; c < C; c += LANES) {
      Vec sum[3] = {};
      const float *gate = gates + c;
      for (Index e = g.starts[i]; e < g.starts[i + 1]; e++, gate += GATES * C) {
        const Vec w = edge_weight(g, p, i, e, c), a = w * at(gate);
        for (int x = 0; x < 3; x++) sum[x] += a * g.vectors[3 * e + x];
        if (GATES == 2)
          for (int x = 0; x < 3; x++) sum[x] += w * at(gate + C) * at(p.mixed + (3 * g.senders[e] + x) * C + c);
      }
      for (int x = 0; x < 3; x++) at(out + (3 * i + x) * C + c) = sum[x] *= at(p.psi_n + i * C + c);
      at(norms + i * C + c) = smooth_norm(sum, softening);
    }
  };
  for_each_atom<GATES>(g, p, visit, [](Index, Index, float *) {});
}

// Adds the gradients of the radial weights and the bias, given those of the gates' arguments.
static void radial_gradients(const Graph &g, const Block &d, Index G, Index begin, Index end, const float *d_gates) {
  constexpr int ROWS = 8;
  for (Index c = 0; c < G; c += LANES) {
    for (Index e = begin; e < end; e++) at(d.bias + c) += at(d_gates + (e - begin) * G + c);
    for (Index first = 0; first < g.rbf; first += ROWS) {
      Index r[ROWS];
      for (int k = 0; k < ROWS; k++) r[k] = std::min(first + k, g.rbf - 1);
      Vec sum[ROWS] = {};
      for (Index e = begin; e < end; e++)
        for (int k = 0; k < ROWS; k++) sum[k] += g.radial[e * g.rbf + r[k]] * at(d_gates + (e - begin) * G + c);
      for (int k = 0; k < ROWS; k++)
        if (first + k < g.rbf) at(d.radial_weight + r[k] * G + c) += sum[k];
    }
  }
}

template <int GATES>
static void backward(const Graph &g, const Block &p, const Block &d, const float *out,
                     const float *norms, const float *d_out, const float *d_norms) {
  const Index C = g.width, G = GATES * C;
  auto visit = [&](Index i, float *gates) {
    for (Index c = 0; c < C; c += LANES) {
      const Vec psi_n = at(p.psi_n + i * C + c), radially = at(d_norms + i * C + c) / at(norms + i * C + c);
      Vec up[3], d_psi_n = {}, d_receiver = {};
      for (int x = 0; x < 3; x++) up[x] = at(d_out + (3 * i + x) * C + c) + radially * at(out + (3 * i + x) * C + c);
      float *gate = gates + c;
      for (Index e = g.starts[i]; e < g.starts[i + 1]; e++, gate += G) {
        const Index j = g.senders[e];
        const Vec w = edge_weight(g, p, i, e, c), factor = w * psi_n;
        Vec message = {};
        for (int h = 0; h < GATES; h++) {
          const Vec value = at(gate + h * C);
          Vec along = {};
          for (int x = 0; x < 3; x++) {
            if (h == 0) along += up[x] * g.vectors[3 * e + x];
            if (h == 1) along += up[x] * at(p.mixed + (3 * j + x) * C + c);
            if (h == 1) at(d.mixed + (3 * j + x) * C + c) += up[x] * (factor * value);
          }
          message += value * along;
          // The gate's slot now holds the gradient of its argument.
          const Vec d_argument = at(gate + h * C) = factor * along * (1.f - value * value);
          if (GATES == 2) at(d.norm_gate + j * G + h * C + c) += d_argument;
        }
        d_psi_n += w * message;
        const Vec d_weight = g.envelope[e] * psi_n * message;
        d_receiver += d_weight;
        at(d.sender + g.numbers[j] * C + c) += d_weight;
        at(d.kind + g.kinds[e] * C + c) += d_weight;
      }
      at(d.psi_n + i * C + c) += d_psi_n;
      at(d.receiver + g.numbers[i] * C + c) += d_receiver;
    }
  };
  auto finish = [&](Index begin, Index end, float *d_gates) { radial_gradients(g, d, G, begin, end, d_gates); };
  for_each_atom<GATES>(g, p, visit, finish);
}

extern "C" void block_forward(const Graph *g, const Block *p, float softening, float *out, float *norms) {
  (p->mixed ? forward<2> : forward<1>)(*g, *p, softening, out, norms);
}

// The arrays of `d` must start at zero.
extern "C" void block_backward(const Graph *g, const Block *p, const Block *d, const float *out, const float *norms,
                               const float *d_out, const float *d_norms) {
  (p->mixed ? backward<2> : backward<1>)(*g, *p, *d, out, norms, d_out, d_norms);
}

// A counting sort of the edges by one of their ends, into the three arrays of a `Grouped`, end to end.
extern "C" void group_edges(Index atoms, Index edges, const Index *own, const Index *other, Index *out) {
  Index *order = out + atoms + 1, *others = order + edges;
  std::fill(out, order, 0);
  for (Index e = 0; e < edges; e++) out[own[e] + 1]++;
  for (Index a = 0; a < atoms; a++) out[a + 1] += out[a];
  std::vector<Index> next(out, order);
  for (Index e = 0; e < edges; e++) {
    const Index n = next[own[e]]++;
    order[n] = e, others[n] = other[e];
  }
}

#ifdef __GLIBC__
#include <malloc.h>
// By default glibc returns each step's arrays to the system, and faulting them in again takes a fifth of the time.
__attribute__((constructor)) static void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
}
#endif
