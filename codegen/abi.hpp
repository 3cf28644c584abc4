// Patterns that describe a type as cffi sees it, and the test of whether a real C type fits one.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <type_traits>

namespace proof {

struct Void;
struct Handle;  // an integer as wide as a pointer, which may stand for one
template <size_t Size, bool IsSigned> struct Integer;
template <size_t Size> struct Character;
template <size_t Size> struct Floating;
template <size_t Size, size_t Alignment> struct Record;
template <class To> struct Pointer;
template <class Of, size_t Length> struct Array;
template <bool IsVariadic, class Result, class... Parameters> struct Function;

template <class T, class Pattern> constexpr bool fits_bare = false;
template <class T, class Pattern> constexpr bool fits = fits_bare<std::remove_cv_t<T>, Pattern>;

template <class T> constexpr bool fits_bare<T, Void> = std::is_function_v<T> || !requires { sizeof(T); };
template <> constexpr bool fits_bare<void, Void> = true;
template <class T> constexpr bool fits_bare<T, Handle> = std::is_pointer_v<T> || std::is_same_v<T, uintptr_t>;
template <class T, size_t N, bool S>
constexpr bool fits_bare<T, Integer<N, S>> =
    sizeof(T) == N && (std::is_enum_v<T> || (std::is_integral_v<T> && std::is_signed_v<T> == S));
template <class T, size_t N> constexpr bool fits_bare<T, Character<N>> = std::is_integral_v<T> && sizeof(T) == N;
template <class T, size_t N>
constexpr bool fits_bare<T, Floating<N>> = std::is_floating_point_v<T> && sizeof(T) == N;
template <class T, size_t N, size_t A>
constexpr bool fits_bare<T, Record<N, A>> =
    (std::is_class_v<T> || std::is_union_v<T>) && sizeof(T) == N && alignof(T) == A;
template <class T, class P> constexpr bool fits_bare<T *, Pointer<P>> = fits<T, P>;
template <> constexpr bool fits_bare<FILE, Void> = true;
template <class T, size_t N, class P> constexpr bool fits_bare<T[N], Array<P, N>> = fits<T, P>;
template <class T, class P> constexpr bool fits_bare<T[], Array<P, 0>> = fits<T, P>;
template <class R, class... A, class P, class... Q>
    requires(sizeof...(A) == sizeof...(Q))
constexpr bool fits_bare<R (*)(A...), Function<false, P, Q...>> = fits<R, P> && (fits<A, Q> && ...);
template <class R, class... A, class P, class... Q>
constexpr bool fits_bare<R (*)(A..., ...), Function<true, P, Q...>> = fits<R (*)(A...), Function<false, P, Q...>>;

// Whether setting every bit of a bit field sets just these bytes.
template <class T, class Set> bool sets(Set set, const char *bytes) {
    T value;
    memset(&value, 0, sizeof value);
    set(value);
    return !memcmp(&value, bytes, sizeof value);
}

template <class T> __int128 value(T constant) {
    if constexpr (std::is_pointer_v<T>) return (uintptr_t)constant;
    else return (__int128)constant;
}

struct Claim {
    bool holds;
    const char *text;
};

}  // namespace proof

#define PROOF_QUOTE(name) #name
#define PROOF_EXPANSION(name) PROOF_QUOTE(name)
