// `convolve` of nn/convolution.py for the CPU, compiled for one WIDTH and DEGREE. Nothing is stored per edge and channel.
// The forward pass goes by receiver and the backward pass by sender, so no two threads write to one atom.
// Run on dual numbers, the same two passes give the second derivatives that training on forces needs.
#include <type_traits>

#include "vectors.h"

constexpr int C = WIDTH, L = DEGREE, K = (L + 1) * (L + 1);
#define UNROLLED _Pragma("GCC unroll 16") for

// A value and its derivative along some direction of the inputs
template <class T>
struct Dual {
  T value, slope;
};
template <class A>
static inline Dual<A> operator+(Dual<A> a, Dual<A> b) { return {a.value + b.value, a.slope + b.slope}; }
template <class A, class B>
static inline auto operator*(Dual<A> a, Dual<B> b) -> Dual<decltype(a.value * b.value)> {
  return {a.value * b.value, a.slope * b.value + a.value * b.slope};
}
template <class A>
static inline Dual<Vec> operator*(Dual<A> a, Vec b) { return {a.value * b, a.slope * b}; }
template <class T>
static inline T result(T a) { return a; }
template <class T>
static inline T result(Dual<T> a) { return a.slope; }

// Field order matches `_Operands` in native_convolution.py. Slopes are given in the dual passes only.
// Features are read as (atoms, components, channels), and written as (components, atoms, channels).
struct Operands {
  Index atoms, edges, knots, has_vectors, threads;
  Grouped graph;
  const Real *places, *shapes, *table, *sent, *up;
  const Real *place_slopes, *shape_slopes, *sent_slopes;
  Real *heard, *d_places, *d_shapes, *d_table, *d_sent;
};

template <bool DUAL, bool VECTORS>
struct Edge {
  using Scalar = std::conditional_t<DUAL, Dual<Real>, Real>;
  using Lanes = std::conditional_t<DUAL, Dual<Vec>, Vec>;
  static constexpr int FILTERS = (VECTORS ? 3 : 1) * L + 1, SENT = VECTORS ? K : 1;
  Scalar spline[4], rise[4], Y[K];
  Index row;  // of its first knot in the table

  template <class T>
  static auto number(T value, T slope) {
    if constexpr (DUAL) return Dual<T>{value, slope};
    else return value;
  }

  Edge(const Operands &o, Index e) {
    // Written so that a place that is NaN stays inside the table too.
    const Real place = o.places[e], last = o.knots - 4;
    const Index bin = place > 0 ? Index(place < last ? place : last) : 0;
    const Real t = place - bin, s = 1 - t, moves = DUAL ? o.place_slopes[e] : 0, sixth = Real(1) / 6;
    const Real value[4] = {s * s * s, 4 + t * t * (3 * t - 6), 4 + s * s * (3 * s - 6), t * t * t};
    const Real first[4] = {-s * s / 2, t * (3 * t - 4) / 2, s * (4 - 3 * s) / 2, t * t / 2};
    const Real second[4] = {s, 3 * t - 2, 3 * s - 2, t};
    UNROLLED(int n = 0; n < 4; n++) {
      spline[n] = number(value[n] * sixth, first[n] * moves);
      rise[n] = number(first[n], second[n] * moves);
    }
    UNROLLED(int k = 1; k < K; k++)
      Y[k] = number(o.shapes[e * (K - 1) + k - 1], DUAL ? o.shape_slopes[e * (K - 1) + k - 1] : 0);
    row = bin * FILTERS * C;
  }

  static Lanes weigh(const Scalar *weights, const Real *column, Index step) {
    return weights[0] * at(column) + weights[1] * at(column + step) + weights[2] * at(column + 2 * step) +
           weights[3] * at(column + 3 * step);
  }

  static Lanes sent(const Operands &o, Index place) {
    if constexpr (DUAL) return {at(o.sent + place), at(o.sent_slopes + place)};
    else return at(o.sent + place);
  }
};

template <bool DUAL, bool VECTORS>
static void forward(const Operands o, Index from, Index to) {
  using E = Edge<DUAL, VECTORS>;
  using Lanes = typename E::Lanes;
  const Index plane = o.atoms * C, step = E::FILTERS * C;
  alignas(64) Real sums[K * C];
  for (Index i = from; i < to; i++) {
    std::fill(sums, sums + K * C, Real(0));
    for (Index n = o.graph.starts[i]; n < o.graph.starts[i + 1]; n++) {
      const E edge(o, o.graph.order[n]);
      const Index j = o.graph.others[n];
#pragma GCC unroll 1
      for (Index c = 0; c < C; c += LANES) {
        auto filter = [&](int f) { return E::weigh(edge.spline, o.table + edge.row + f * C + c, step); };
        auto x = [&](int k) { return E::sent(o, (j * E::SENT + k) * C + c); };
        Lanes strength = x(0);
        if constexpr (VECTORS) UNROLLED(int l = 1; l <= L; l++) {
          Lanes projection = edge.Y[l * l] * x(l * l);
          UNROLLED(int k = l * l + 1; k <= l * (l + 2); k++) projection = projection + edge.Y[k] * x(k);
          strength = strength + filter(L + l) * projection;
        }
        at(sums + c * K) += result(filter(0) * strength);
        UNROLLED(int l = 1; l <= L; l++) {
          const Lanes along = filter(l) * strength, kept = VECTORS ? filter(2 * L + l) : Lanes{};
          UNROLLED(int k = l * l; k <= l * (l + 2); k++) {
            Vec sum = at(sums + c * K + k * LANES) + result(edge.Y[k] * along);
            if constexpr (VECTORS) sum += result(kept * x(k));
            at(sums + c * K + k * LANES) = sum;
          }
        }
      }
    }
    for (Index c = 0; c < C; c += LANES)
      for (int k = 0; k < K; k++) at(o.heard + k * plane + i * C + c) = at(sums + c * K + k * LANES);
  }
}

template <bool DUAL, bool VECTORS, bool GEOMETRY, bool TABLE>
static void backward(const Operands o, Index from, Index to, Real *d_table) {
  using E = Edge<DUAL, VECTORS>;
  using Lanes = typename E::Lanes;
  const Index plane = o.atoms * C, step = E::FILTERS * C;
  alignas(64) Real sums[K * C];
  for (Index j = from; j < to; j++) {
    std::fill(sums, sums + K * C, Real(0));
    for (Index n = o.graph.starts[j]; n < o.graph.starts[j + 1]; n++) {
      const Index e = o.graph.order[n], i = o.graph.others[n];
      const E edge(o, e);
      Vec d_geometry[K] = {};  // of the place, and then of the harmonics
#pragma GCC unroll 1
      for (Index c = 0; c < C; c += LANES) {
        auto x = [&](int k) { return E::sent(o, (j * E::SENT + k) * C + c); };
        auto up = [&](int k) -> Vec { return at(o.up + (i * K + k) * C + c); };
        // All at once, since the table is too large for the first cache and each entry serves twice.
        Lanes filters[E::FILTERS], rises[E::FILTERS];
        UNROLLED(int f = 0; f < E::FILTERS; f++) {
          filters[f] = E::weigh(edge.spline, o.table + edge.row + f * C + c, step);
          if constexpr (GEOMETRY) rises[f] = E::weigh(edge.rise, o.table + edge.row + f * C + c, step);
        }
        auto filter = [&](int f) { return filters[f]; };
        auto pull = [&](int f, Lanes d_filter) {
          const Index place = edge.row + f * C + c;
          if constexpr (GEOMETRY) d_geometry[0] += result(rises[f] * d_filter);
          if constexpr (TABLE) UNROLLED(int m = 0; m < 4; m++)
            at(d_table + place + m * step) += result(edge.spline[m] * d_filter);
        };
        Lanes strength = x(0), projection[L + 1], inward[L + 1], d_strength = filter(0) * up(0);
        if constexpr (VECTORS) UNROLLED(int l = 1; l <= L; l++) {
          projection[l] = edge.Y[l * l] * x(l * l);
          UNROLLED(int k = l * l + 1; k <= l * (l + 2); k++) projection[l] = projection[l] + edge.Y[k] * x(k);
          inward[l] = filter(L + l);
          strength = strength + inward[l] * projection[l];
        }
        pull(0, strength * up(0));
        UNROLLED(int l = 1; l <= L; l++) {
          const Lanes outward = filter(l), along = outward * strength;
          Lanes d_along = edge.Y[l * l] * up(l * l);
          UNROLLED(int k = l * l; k <= l * (l + 2); k++) {
            if (k > l * l) d_along = d_along + edge.Y[k] * up(k);
            if constexpr (GEOMETRY) d_geometry[k] += result(along * up(k));
          }
          d_strength = d_strength + outward * d_along;
          pull(l, d_along * strength);
        }
        at(sums + c * K) += result(d_strength);
        if constexpr (VECTORS) UNROLLED(int l = 1; l <= L; l++) {
          const Lanes d_projection = inward[l] * d_strength, kept = filter(2 * L + l);
          Lanes d_kept = x(l * l) * up(l * l);
          UNROLLED(int k = l * l; k <= l * (l + 2); k++) {
            if (k > l * l) d_kept = d_kept + x(k) * up(k);
            if constexpr (GEOMETRY) d_geometry[k] += result(d_projection * x(k));
            Vec &sum = at(sums + c * K + k * LANES);
            sum = sum + result(edge.Y[k] * d_projection) + result(kept * up(k));
          }
          pull(L + l, d_strength * projection[l]);
          pull(2 * L + l, d_kept);
        }
      }
      if constexpr (GEOMETRY) UNROLLED(int k = 0; k < K; k++) {
        const Vec lanes = d_geometry[k];
        (k ? o.d_shapes[e * (K - 1) + k - 1] : o.d_places[e]) = total((const Real *)&lanes);
      }
    }
    for (Index c = 0; c < C; c += LANES)
      for (int k = 0; k < E::SENT; k++) at(o.d_sent + k * plane + j * C + c) = at(sums + c * K + k * LANES);
  }
}

// Turns a flag into a type, so that the loops are compiled without it.
template <class Use>
static void choose(bool flag, Use use) { flag ? use(std::true_type{}) : use(std::false_type{}); }

// Runs the pass that has an array to fill. With slopes, the results are slopes.
extern "C" void convolve(const Operands *operands) {
  const Operands &o = *operands;
  const Index size = o.d_table ? o.knots * ((o.has_vectors ? 3 : 1) * L + 1) * C : 0;
  in_runs(o.graph.starts, o.atoms, o.threads, o.d_table, size, [&](Index from, Index to, Real *d_table) {
    choose(o.sent_slopes, [&](auto dual) {
      choose(o.has_vectors, [&](auto vectors) {
        if (o.heard) forward<dual, vectors>(o, from, to);
        else if (!o.d_places) backward<dual, vectors, false, true>(o, from, to, d_table);
        else if (size) backward<dual, vectors, true, true>(o, from, to, d_table);
        else backward<dual, vectors, true, false>(o, from, to, d_table);
      });
    });
  });
}
