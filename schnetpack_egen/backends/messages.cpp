// `pass_messages` of nn/egennet_molecular.py for the CPU. Nothing is stored per edge and channel: the filters
// of a few dozen edges at a time live in the cache, and the backward pass computes them again. Edges are
// sorted by receiver, and the width and the number of radial features are multiples of 16.
#include <algorithm>
#include <vector>

#include "vectors.h"

// Field order matches `_Links` in native_messages.py.
struct Links {
  Index receivers, width, features;
  const Index *starts, *senders;
  const float *directions, *radial;
};

constexpr int GROUP = 4;    // rows of a matrix product that are summed side by side
constexpr int EDGES = 32;   // in a run, unless one atom has more

// out[m][n] (+)= sum over k of a[m * row + k * step] * b[k][n], with `columns` a multiple of 2 * LANES or of LANES.
template <int WIDE, bool ADD>
static void multiply(Index rows, Index depth, Index columns, const float *a, Index row, Index step, const float *b,
                     float *out) {
  for (Index first = 0; first < rows; first += GROUP) {
    const float *left[GROUP];
    for (int m = 0; m < GROUP; m++) left[m] = a + std::min(first + m, rows - 1) * row;
    for (Index n = 0; n < columns; n += WIDE * LANES) {
      Vec sum[GROUP][WIDE] = {};
      for (Index k = 0; k < depth; k++)
        for (int w = 0; w < WIDE; w++) {
          const Vec right = at(b + k * columns + n + w * LANES);
          for (int m = 0; m < GROUP; m++) sum[m][w] += left[m][k * step] * right;
        }
      for (int m = 0; m < GROUP; m++)
        for (int w = 0; w < WIDE; w++)
          if (first + m < rows) {
            Vec &entry = at(out + (first + m) * columns + n + w * LANES);
            entry = ADD ? entry + sum[m][w] : sum[m][w];
          }
    }
  }
}

// Calls `visit(i, filters of i's edges)` for each receiver, and `finish(first edge, count, filters)` after each run.
template <class Visit, class Finish>
static void for_each_receiver(const Links &g, Index F, const float *weights, Visit visit, Finish finish) {
  std::vector<float> filters;
  for (Index from = 0, stop; from < g.receivers; from = stop) {
    const Index begin = g.starts[from];
    for (stop = from + 1; stop < g.receivers && g.starts[stop + 1] - begin <= EDGES;) stop++;
    const Index count = g.starts[stop] - begin;
    filters.resize(std::max<size_t>(filters.size(), count * F));
    multiply<2, false>(count, g.features, F, g.radial + begin * g.features, g.features, 1, weights, filters.data());
    for (Index i = from; i < stop; i++) visit(i, filters.data() + (g.starts[i] - begin) * F);
    finish(begin, count, filters.data());
  }
}

template <bool VECTORS>
static void forward(const Links &g, const float *weights, const float *sent, const float *vectors, float *scalars_out,
                    float *vectors_out) {
  const Index C = g.width, F = (VECTORS ? 4 : 2) * C, S = (VECTORS ? 3 : 2) * C;
  auto visit = [&](Index i, const float *filters) {
    for (Index c = 0; c < C; c += LANES) {
      Vec scalar = {}, vector[3] = {};
      const float *f = filters + c;
      for (Index e = g.starts[i]; e < g.starts[i + 1]; e++, f += F) {
        const float *u = g.directions + 3 * e, *s = sent + g.senders[e] * S + c;
        const Vec along = at(f + C) * at(s + C);
        scalar += at(f) * at(s);
        for (int x = 0; x < 3; x++) vector[x] += along * u[x];
        if (!VECTORS) continue;
        const float *v = vectors + g.senders[e] * 3 * C + c;
        const Vec gate = at(f + 2 * C) * at(s + 2 * C);
        scalar += at(f + 3 * C) * (at(v) * u[0] + at(v + C) * u[1] + at(v + 2 * C) * u[2]);
        for (int x = 0; x < 3; x++) vector[x] += gate * at(v + x * C);
      }
      at(scalars_out + i * C + c) = scalar;
      for (int x = 0; x < 3; x++) at(vectors_out + (3 * i + x) * C + c) = vector[x];
    }
  };
  for_each_receiver(g, F, weights, visit, [](Index, Index, float *) {});
}

template <bool VECTORS>
static void backward(const Links &g, const float *weights, const float *transposed, const float *sent,
                     const float *vectors, const float *up_scalars, const float *up_vectors, float *d_radial,
                     float *d_weights, float *d_sent, float *d_vectors) {
  const Index C = g.width, R = g.features, F = (VECTORS ? 4 : 2) * C, S = (VECTORS ? 3 : 2) * C;
  // Each filter's slot ends up holding its gradient.
  auto visit = [&](Index i, float *filters) {
    for (Index c = 0; c < C; c += LANES) {
      const Vec up = at(up_scalars + i * C + c);
      Vec w[3];
      for (int x = 0; x < 3; x++) w[x] = at(up_vectors + (3 * i + x) * C + c);
      float *f = filters + c;
      for (Index e = g.starts[i]; e < g.starts[i + 1]; e++, f += F) {
        const Index j = g.senders[e];
        const float u[3] = {g.directions[3 * e], g.directions[3 * e + 1], g.directions[3 * e + 2]};
        const float *s = sent + j * S + c;
        Vec factors[3] = {up, w[0] * u[0] + w[1] * u[1] + w[2] * u[2], {}};
        if (VECTORS) {
          const float *v = vectors + j * 3 * C + c;
          const Vec gate = at(f + 2 * C) * at(s + 2 * C), projected = up * at(f + 3 * C);
          factors[2] = w[0] * at(v) + w[1] * at(v + C) + w[2] * at(v + 2 * C);
          at(f + 3 * C) = up * (at(v) * u[0] + at(v + C) * u[1] + at(v + 2 * C) * u[2]);
          for (int x = 0; x < 3; x++) at(d_vectors + (3 * j + x) * C + c) += gate * w[x] + projected * u[x];
        }
        for (int h = 0; h < (VECTORS ? 3 : 2); h++) {
          at(d_sent + j * S + h * C + c) += factors[h] * at(f + h * C);
          at(f + h * C) = factors[h] * at(s + h * C);
        }
      }
    }
  };
  auto finish = [&](Index begin, Index count, float *d_filters) {
    multiply<2, true>(R, count, F, g.radial + begin * R, 1, R, d_filters, d_weights);
    multiply<(LANES < 16 ? 2 : 1), false>(count, F, R, d_filters, F, 1, transposed, d_radial + begin * R);
  };
  for_each_receiver(g, F, weights, visit, finish);
}

extern "C" void messages_forward(const Links *g, const float *weights, const float *sent, const float *vectors,
                                 float *scalars_out, float *vectors_out) {
  (vectors ? forward<true> : forward<false>)(*g, weights, sent, vectors, scalars_out, vectors_out);
}

// The gradients of the weights, of what is sent and of the vectors must start at zero.
extern "C" void messages_backward(const Links *g, const float *weights, const float *transposed, const float *sent,
                                  const float *vectors, const float *up_scalars, const float *up_vectors,
                                  float *d_radial, float *d_weights, float *d_sent, float *d_vectors) {
  (vectors ? backward<true> : backward<false>)(*g, weights, transposed, sent, vectors, up_scalars, up_vectors, d_radial,
                                               d_weights, d_sent, d_vectors);
}
