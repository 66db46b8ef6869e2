#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/reader.hpp"
#include "input/stored/blend_file.hpp"
#include "input/stored/dataset_index.hpp"

/// The datasets that a job names, as --check-paths finds them, and how the job divides them.
namespace trainplan::training_data {

/// Arrays of three follow this order.
enum Part : std::uint8_t { training, validation, test };
inline constexpr Part k_parts[] = {training, validation, test};
std::string_view name_of(Part part);

/// The shares of training, validation and test: each run of digits and dots is one. Empty if Megatron cannot use them.
std::vector<double> shares_of(std::string_view split);

/// Whether the path is in an object store.
bool is_remote(std::string_view path);

/// What one part gets of a dataset.
struct Slice {
  std::int64_t documents = 0;
  std::optional<std::int64_t> tokens;
};

struct Dataset {
  std::string prefix;
  stored::DatasetIndex index;
  /// Empty for a part that has no share, and for all unless the index is sound and the shares are known.
  std::array<std::optional<Slice>, 3> slices;
};

/// What one data flag names, or one key of --per-split-data-args-path.
struct Source {
  Flag flag;
  /// --split divides it. Otherwise one part has it all.
  bool is_divided = false;
  /// Its datasets are the fields of MindSpeed-LLM's fine-tuning samples, and not a blend of texts.
  bool holds_samples = false;
  /// Empty if none are given.
  std::vector<double> weights;
  std::shared_ptr<const std::vector<Dataset>> datasets;

  /// Such a blend holds each sample once. Any other source is repeated as often as the run needs.
  bool is_unweighted_blend() const { return !holds_samples && weights.empty() && datasets->size() > 1; }
};

/// Whether the job builds Megatron's datasets of indexed text, or MindSpeed-LLM's of instructions or pairs.
bool reads_texts(Reader& c);
bool reads_samples(Reader& c);

/// What --data-args-path or --per-split-data-args-path holds. Null if it is not read, or there is no such file.
std::shared_ptr<const stored::BlendFile> blend_file_of(Reader& c, TextFlag flag);

/// Empty without --check-paths, and for raw data that MindSpeed-LLM preprocesses by itself.
std::vector<Source> sources_of(Reader& c);

/// The sequences that the whole run trains on. Throws Undecided if it changes its data on the way.
Int training_samples(Reader& c);

/// How often the run goes through its training data.
struct Epochs {
  /// Of the training part of all datasets. Fine-tuning counts its samples as documents.
  std::int64_t documents = 0;
  std::int64_t tokens = 0;
  double overall = 0;
  /// The dataset that a blend's weights repeat most often.
  double most = 0;
  std::string most_repeated;
};

/// Empty if the job names no indexed data to train on, or paths are not checked. Throws Undecided.
std::optional<Epochs> count_epochs(Reader& c);

}  // namespace trainplan::training_data
