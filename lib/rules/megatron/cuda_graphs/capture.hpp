#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"
#include "flags/handles.hpp"

/// What a job captures in CUDA graphs, whichever of the three generations of flags asked for it.
namespace trainplan::features::capture {

/// Megatron's own manager captures the graphs.
inline bool is_local(Reader& c) {
  return c.has_flag(flag::cuda_graph_impl) ? c.is(flag::cuda_graph_impl, "local") : c.on(flag::enable_cuda_graph);
}

inline bool is_by_engine(Reader& c) {
  return c.has_flag(flag::cuda_graph_impl) ? c.is(flag::cuda_graph_impl, "transformer_engine")
                                           : c.on(flag::external_cuda_graph);
}

inline bool is_on(Reader& c) {
  return is_local(c) || is_by_engine(c) || c.is(flag::cuda_graph_impl, "full_iteration");
}

/// The flag with which the user turned graphs on.
inline Flag switch_flag(const Reader& c) {
  if (c.is_given(flag::enable_cuda_graph)) {
    return flag::enable_cuda_graph;
  }
  return c.is_given(flag::external_cuda_graph) ? Flag(flag::external_cuda_graph) : Flag(flag::cuda_graph_impl);
}

/// The flag with which the user named the parts to capture.
inline Flag scope_flag(const Reader& c) {
  if (!c.has_flag(flag::cuda_graph_modules)) {
    return flag::cuda_graph_scope;
  }
  return c.is_given(flag::cuda_graph_scope_deprecated) ? flag::cuda_graph_scope_deprecated : flag::cuda_graph_modules;
}

/// The scope is one word to Megatron-LM 0.15, and a list from 0.16.
inline std::vector<std::string_view> words_of(const Value& scope) {
  if (scope.type() == Value::Type::text) {
    return {scope.text()};
  }
  std::vector<std::string_view> words;
  if (scope.type() == Value::Type::list) {
    for (const Value& word : scope.list()) {
      words.push_back(word.text());
    }
  }
  return words;
}

inline std::vector<std::string_view> scope(Reader& c) {
  return words_of(
    c.value(c.has_flag(flag::cuda_graph_modules) ? Flag(flag::cuda_graph_modules) : Flag(flag::cuda_graph_scope)));
}

inline bool names(Reader& c, std::string_view part) {
  return std::ranges::count(scope(c), part) > 0;
}

inline bool is_whole_iteration(Reader& c) {
  return c.is(flag::cuda_graph_impl, "full_iteration") || (is_local(c) && names(c, "full_iteration"));
}

}  // namespace trainplan::features::capture
