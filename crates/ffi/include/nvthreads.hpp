// Standard containers in persistent memory, for the named mode. They work in the other modes too.
//
//     struct Index { std::mutex lock; nvthreads::map<nvthreads::string, long> counts; };
//     Index &index = nvthreads::root<Index>("index");
//
// Everything below a root must use this allocator: a std::string or std::vector there points into
// volatile memory, unless the program runs with --persist heap.
#ifndef NVTHREADS_HPP
#define NVTHREADS_HPP

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <set>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <typeinfo>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "nvthreads.h"

namespace nvthreads {

// A store that cannot be used, or a root that was stored as another type.
struct error : std::runtime_error {
    explicit error(const std::string &cause) : std::runtime_error(cause) {}
};

namespace detail {

template <class Exception> [[noreturn]] void fail(const Exception &exception) {
#ifdef __cpp_exceptions
    throw exception;
#else
    fprintf(stderr, "nvthreads: %s\n", exception.what());
    abort();
#endif
}

inline void *allocate(std::size_t size, const char *name) {
    void *object = nvmalloc(size, name);
    if (!object && errno == ENOMEM) fail(std::bad_alloc());
    if (!object) fail(error(nvthreads_errmsg()));
    return object;
}

inline std::uint64_t hash_of(const char *bytes, std::size_t length) {
    std::uint64_t hash = 0xcbf29ce484222325;
    while (length--) hash = (hash ^ static_cast<unsigned char>(*bytes++)) * 0x100000001b3;
    return hash;
}

// Stands for a type in the store. Without RTTI it is 1, which matches any.
template <class T> std::uint64_t fingerprint() {
#ifdef __cpp_rtti
    const std::string name = typeid(T).name();
    return hash_of(name.data(), name.size()) | 2;
#else
    return 1;
#endif
}

// Making a root is a section, so that a crash cannot leave one half constructed.
inline std::recursive_mutex &roots_lock() {
    static std::recursive_mutex lock;
    return lock;
}

} // namespace detail

// Allocates unnamed persistent objects. Like any allocation, that is part of the section around it.
template <class T> struct allocator {
    using value_type = T;

    allocator() noexcept = default;
    template <class U> allocator(const allocator<U> &) noexcept {}

    T *allocate(std::size_t count) {
        static_assert(alignof(T) <= 64, "persistent objects are aligned to 64 bytes");
        if (count > SIZE_MAX / sizeof(T)) detail::fail(std::bad_alloc());
        return static_cast<T *>(detail::allocate(count * sizeof(T), nullptr));
    }

    void deallocate(T *object, std::size_t) noexcept { nvfree(object); }
};

template <class T, class U> bool operator==(const allocator<T> &, const allocator<U> &) { return true; }
template <class T, class U> bool operator!=(const allocator<T> &, const allocator<U> &) { return false; }

using string = std::basic_string<char, std::char_traits<char>, allocator<char>>;

// std::hash, and for strings one that no upgrade of the standard library changes.
template <class T> struct hash : std::hash<T> {};
template <> struct hash<string> {
    std::size_t operator()(const string &text) const { return detail::hash_of(text.data(), text.size()); }
};

template <class T> using vector = std::vector<T, allocator<T>>;
template <class T> using deque = std::deque<T, allocator<T>>;
template <class T> using list = std::list<T, allocator<T>>;
template <class T, class Less = std::less<T>> using set = std::set<T, Less, allocator<T>>;
template <class K, class V, class Less = std::less<K>>
using map = std::map<K, V, Less, allocator<std::pair<const K, V>>>;
template <class T, class Hash = hash<T>, class Equal = std::equal_to<T>>
using unordered_set = std::unordered_set<T, Hash, Equal, allocator<T>>;
template <class K, class V, class Hash = hash<K>, class Equal = std::equal_to<K>>
using unordered_map = std::unordered_map<K, V, Hash, Equal, allocator<std::pair<const K, V>>>;

// A shared_ptr whose object and counts are persistent.
template <class T, class... Arguments> std::shared_ptr<T> make_shared(Arguments &&...arguments) {
    using Plain = typename std::remove_cv<T>::type;
    return std::allocate_shared<Plain>(allocator<Plain>(), std::forward<Arguments>(arguments)...);
}

// The stored T of that name, or a new one constructed from the arguments. It is never destroyed.
template <class T, class... Arguments> T &root(const char *name, Arguments &&...arguments) {
    static_assert(alignof(T) <= 64, "persistent objects are aligned to 64 bytes");
    struct Stored {
        alignas(T) unsigned char value[sizeof(T)];
        std::uint64_t type; // 0 until the value is constructed
    };
    // The first call starts the engine, which must be running before a section begins.
    nvthreads_crashed();
    std::lock_guard<std::recursive_mutex> section(detail::roots_lock());
    Stored *stored = static_cast<Stored *>(detail::allocate(sizeof(Stored), name));
    const std::uint64_t type = detail::fingerprint<T>();
    void *value = stored->value;
    if (!stored->type) {
        new (value) T(std::forward<Arguments>(arguments)...);
        stored->type = type;
    } else if (stored->type != type && stored->type != 1 && type != 1) {
        detail::fail(error(std::string("the root \"") + name + "\" was stored as another type"));
    }
    return *static_cast<T *>(value);
}

} // namespace nvthreads

#endif
