// `pass_messages` of nn/egennet_molecular.py for the CPU. Nothing is stored per edge and channel: the filters
// of a few dozen edges at a time live in the cache, and the backward pass computes them again. The forward pass
// goes by receiver and the backward pass by sender, so no two threads write to one atom. The width and the
// number of radial features are multiples of 16.
#include "vectors.h"

// Field order matches `_Operands` in native_messages.py. `atoms` are those by which `graph` is grouped.
struct Operands {
  Index atoms, width, features, threads;
  Grouped graph;
  const Real *directions, *radial, *filters, *sent, *vectors, *transposed, *up_scalars, *up_vectors;
  Real *to_scalars, *to_vectors, *d_directions, *d_radial, *d_filters, *d_sent, *d_vectors;
};

constexpr int GROUP = 4;    // rows of a matrix product that are summed side by side
constexpr int EDGES = 32;   // at a time, unless one atom has more

// out[m][n] (+)= sum over k of a[m * row + k * step] * b[k][n], with `columns` a multiple of 2 * LANES or of LANES.
template <int WIDE, bool ADD>
static void multiply(Index rows, Index depth, Index columns, const Real *a, Index row, Index step, const Real *b,
                     Real *out) {
  for (Index first = 0; first < rows; first += GROUP) {
    const Real *left[GROUP];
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

// Calls `visit(atom, filters of its edges)` for each atom, and `finish(first edge, count, radial features,
// filters)` after every few.
template <class Visit, class Finish>
static void for_each_atom(const Operands &o, Index F, Index first, Index end, Visit visit, Finish finish) {
  const Index *starts = o.graph.starts, R = o.features;
  std::vector<Real> radial, filters;
  for (Index from = first, stop; from < end; from = stop) {
    const Index begin = starts[from];
    for (stop = from + 1; stop < end && starts[stop + 1] - begin <= EDGES;) stop++;
    const Index count = starts[stop] - begin;
    if (Index(filters.size()) < count * F) filters.resize(count * F), radial.resize(count * R);
    for (Index n = 0; n < count; n++) std::copy_n(o.radial + o.graph.order[begin + n] * R, R, &radial[n * R]);
    multiply<2, false>(count, R, F, radial.data(), R, 1, o.filters, filters.data());
    for (Index atom = from; atom < stop; atom++) visit(atom, filters.data() + (starts[atom] - begin) * F);
    finish(begin, count, radial.data(), filters.data());
  }
}

template <bool VECTORS>
static void forward(const Operands o, Index from, Index to, Real *) {
  const Index C = o.width, F = (VECTORS ? 4 : 2) * C, S = (VECTORS ? 3 : 2) * C;
  auto visit = [&](Index i, const Real *filters) {
    for (Index c = 0; c < C; c += LANES) {
      Vec scalar = {}, vector[3] = {};
      const Real *f = filters + c;
      for (Index n = o.graph.starts[i]; n < o.graph.starts[i + 1]; n++, f += F) {
        const Real *u = o.directions + 3 * o.graph.order[n], *s = o.sent + o.graph.others[n] * S + c;
        const Vec along = at(f + C) * at(s + C);
        scalar += at(f) * at(s);
        for (int x = 0; x < 3; x++) vector[x] += along * u[x];
        if (!VECTORS) continue;
        const Real *v = o.vectors + o.graph.others[n] * 3 * C + c;
        const Vec gate = at(f + 2 * C) * at(s + 2 * C);
        scalar += at(f + 3 * C) * (at(v) * u[0] + at(v + C) * u[1] + at(v + 2 * C) * u[2]);
        for (int x = 0; x < 3; x++) vector[x] += gate * at(v + x * C);
      }
      at(o.to_scalars + i * C + c) = scalar;
      for (int x = 0; x < 3; x++) at(o.to_vectors + (3 * i + x) * C + c) = vector[x];
    }
  };
  for_each_atom(o, F, from, to, visit, [](Index, Index, Real *, Real *) {});
}

template <bool VECTORS>
static void backward(const Operands o, Index from, Index to, Real *d_filters) {
  constexpr int PARTS = VECTORS ? 3 : 2;
  const Index C = o.width, R = o.features, F = (VECTORS ? 4 : 2) * C, S = PARTS * C;
  // Each filter's slot ends up holding its gradient.
  auto visit = [&](Index j, Real *filters) {
    for (Index c = 0; c < C; c += LANES) {
      const Real *s = o.sent + j * S + c;
      Vec v[3] = {}, d_s[3] = {}, d_v[3] = {};
      for (int x = 0; VECTORS && x < 3; x++) v[x] = at(o.vectors + (3 * j + x) * C + c);
      Real *f = filters + c;
      for (Index n = o.graph.starts[j]; n < o.graph.starts[j + 1]; n++, f += F) {
        const Index i = o.graph.others[n], e = o.graph.order[n];
        const Real u[3] = {o.directions[3 * e], o.directions[3 * e + 1], o.directions[3 * e + 2]};
        const Vec up = at(o.up_scalars + i * C + c), projected = VECTORS ? up * at(f + 3 * C) : Vec{};
        Vec w[3];
        for (int x = 0; x < 3; x++) w[x] = at(o.up_vectors + (3 * i + x) * C + c);
        for (int x = 0; o.d_directions && x < 3; x++) {
          const Vec pull = at(f + C) * at(s + C) * w[x] + projected * v[x];
          o.d_directions[3 * e + x] = total((const Real *)&pull) + (c ? o.d_directions[3 * e + x] : 0);
        }
        Vec factors[3] = {up, w[0] * u[0] + w[1] * u[1] + w[2] * u[2], w[0] * v[0] + w[1] * v[1] + w[2] * v[2]};
        if (VECTORS) {
          const Vec gate = at(f + 2 * C) * at(s + 2 * C);
          at(f + 3 * C) = up * (v[0] * u[0] + v[1] * u[1] + v[2] * u[2]);
          for (int x = 0; x < 3; x++) d_v[x] += gate * w[x] + projected * u[x];
        }
        for (int h = 0; h < PARTS; h++) {
          d_s[h] += factors[h] * at(f + h * C);
          at(f + h * C) = factors[h] * at(s + h * C);
        }
      }
      for (int h = 0; h < PARTS; h++) at(o.d_sent + j * S + h * C + c) = d_s[h];
      for (int x = 0; VECTORS && x < 3; x++) at(o.d_vectors + (3 * j + x) * C + c) = d_v[x];
    }
  };
  auto finish = [&](Index begin, Index count, Real *radial, Real *pulls) {
    multiply<2, true>(R, count, F, radial, 1, R, pulls, d_filters);
    multiply<(LANES < 16 ? 2 : 1), false>(count, F, R, pulls, F, 1, o.transposed, radial);
    for (Index n = 0; n < count; n++) std::copy_n(radial + n * R, R, o.d_radial + o.graph.order[begin + n] * R);
  };
  for_each_atom(o, F, from, to, visit, finish);
}

// The backward pass if `transposed`, the filters with their axes swapped, is given.
extern "C" void pass_messages(const Operands *operands, bool has_vectors) {
  const Operands &o = *operands;
  const auto pass = o.transposed ? has_vectors ? backward<true> : backward<false>
                                 : has_vectors ? forward<true> : forward<false>;
  const Index size = o.transposed ? o.features * (has_vectors ? 4 : 2) * o.width : 0;
  in_runs(o.graph.starts, o.atoms, o.threads, o.d_filters, size,
          [&](Index from, Index to, Real *d_filters) { pass(o, from, to, d_filters); });
}
