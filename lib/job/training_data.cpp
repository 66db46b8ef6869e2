#include "job/training_data.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/dependencies.hpp"
#include "base/error.hpp"
#include "base/number.hpp"
#include "base/text.hpp"
#include "engine/during.hpp"
#include "flags/handles.hpp"
#include "input/stored/damage.hpp"
#include "job/rampup.hpp"
#include "job/training_run.hpp"

namespace trainplan::training_data {
namespace {

namespace training_run = features::training_run;

using Bounds = std::array<std::int64_t, 4>;

/// The splits that give one part everything.
constexpr std::string_view k_whole_splits[] = {"1", "0,1", "0,0,1"};

/// Python's round, which takes a half to the even side.
std::int64_t share_of(double fraction, std::int64_t documents) {
  return std::llrint(fraction * static_cast<double>(documents));
}

/// Megatron rounds each boundary. MindSpeed-LLM rounds each part, and training makes up the difference.
Bounds bounds_of(const std::vector<double>& shares, std::int64_t documents, bool holds_samples) {
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  Bounds bounds{};
  double reached = 0;
  for (const Part part : k_parts) {
    reached += shares[part] / sum;
    bounds[part + 1] = holds_samples ? bounds[part] + share_of(shares[part] / sum, documents)
                                     : share_of(reached, documents);
  }
  const std::int64_t excess = holds_samples ? bounds.back() - documents : 0;
  for (const Part part : k_parts) {
    bounds[part + 1] = std::clamp<std::int64_t>(bounds[part + 1] - excess, 0, documents);
  }
  return bounds;
}

Dataset read_dataset(const Files& files, std::string prefix, const std::vector<double>& shares, bool holds_samples) {
  Dataset dataset{.prefix = std::move(prefix)};
  dataset.index = is_remote(dataset.prefix)
                    ? stored::DatasetIndex{.state = stored::DatasetIndex::State::unseen, .file = dataset.prefix}
                    : stored::read_dataset_index(files, dataset.prefix);
  if (!dataset.index.is_sound() || shares.empty()) {
    return dataset;
  }
  const Bounds bounds = bounds_of(shares, dataset.index.documents, holds_samples);
  for (const Part part : k_parts) {
    if (shares[part] > 0) {
      dataset.slices[part] = {
        bounds[part + 1] - bounds[part],
        stored::count_tokens(files, dataset.prefix, dataset.index, bounds[part], bounds[part + 1])};
    }
  }
  return dataset;
}

/// `request` is the split and then each prefix, with a zero byte between them. So a whole blend is remembered as one.
template <bool HoldsSamples>
std::vector<Dataset> read_datasets(const Files& files, const std::string& request) {
  const std::vector<std::string_view> words = split(request, '\0');
  std::vector<double> shares = shares_of(words.front());
  if (!std::isfinite(std::accumulate(shares.begin(), shares.end(), 0.0))) {
    shares.clear();
  }
  std::vector<Dataset> datasets;
  for (std::size_t index = 1; index < words.size(); ++index) {
    datasets.push_back(read_dataset(files, std::string(words[index]), shares, HoldsSamples));
  }
  return datasets;
}

/// Empty if it is not known, which leaves the checks of the files themselves possible.
std::string split_text(Reader& c) {
  return c.is_known(flag::split) && c.has(flag::split) ? std::string(c[flag::split]) : "";
}

Source text_source(Reader& c, Flag flag, const std::vector<std::string_view>& words, std::optional<Part> part) {
  training_run::Blend blend = training_run::blend_from(words);
  std::string request = part ? std::string(k_whole_splits[*part]) : split_text(c);
  for (const std::string_view prefix : blend.prefixes) {
    (request += '\0') += trim(prefix);
  }
  return {.flag = flag,
          .is_divided = !part,
          .weights = std::move(blend.weights),
          .datasets = remembered(read_datasets<false>, c.files(), request)};
}

std::vector<Source> text_sources(Reader& c) {
  if (c.has(flag::data_path)) {
    return {text_source(c, flag::data_path, c[flag::data_path], std::nullopt)};
  }
  const auto views = [](const std::vector<std::string>& words) {
    return std::vector<std::string_view>(words.begin(), words.end());
  };
  if (const auto file = blend_file_of(c, flag::data_args_path)) {
    return {text_source(c, flag::data_args_path, views(file->words.front()), std::nullopt)};
  }
  constexpr TextsFlag k_flags[] = {flag::train_data_path, flag::valid_data_path, flag::test_data_path};
  const auto file = blend_file_of(c, flag::per_split_data_args_path);
  std::vector<Source> sources;
  for (const Part part : k_parts) {
    if (file) {
      sources.push_back(text_source(c, flag::per_split_data_args_path, views(file->words[part]), part));
    } else if (c.has(k_flags[part])) {
      sources.push_back(text_source(c, k_flags[part], c[k_flags[part]], part));
    }
  }
  return sources;
}

Source sample_source(Reader& c, const std::string& prefix) {
  const auto fields = remembered(stored::packed_fields, c.files(), prefix);
  // The stack takes the prefix as a pattern.
  if (!*fields || prefix.find_first_of("*?[") != std::string::npos) {
    throw Undecided{"a list of the files that start with " + stored::shown_path(prefix)};
  }
  std::string request = split_text(c);
  for (const std::string& field : **fields) {
    (request += '\0') += stored::packed_prefix(prefix, field);
  }
  return {.flag = flag::data_path,
          .is_divided = true,
          .holds_samples = true,
          .datasets = remembered(read_datasets<true>, c.files(), request)};
}

bool has_raw_ending(std::string_view name) {
  return is_one_of(name.substr(name.rfind('.') + 1), "json jsonl parquet arrow csv txt");
}

bool is_raw_data(const Files& files, const std::string& path) {
  if (!files.is_folder(path)) {
    return has_raw_ending(path) && files.is_regular_file(path);
  }
  // A prefix that has been used is a folder too, which holds the cache.
  try {
    return std::ranges::any_of(files.list(path), has_raw_ending, &FolderEntry::name);
  } catch (const Error&) {
    return true;
  }
}

/// The training part of a dataset.
const Slice& counted_slice(const Dataset& dataset) {
  const std::optional<Slice>& slice = dataset.slices[training];
  if (!slice || !slice->tokens || *slice->tokens == 0) {
    throw Undecided{"the number of training tokens in " + stored::shown_path(dataset.prefix)};
  }
  return *slice;
}

Epochs epochs_of_samples(const Source& source, Int samples) {
  const auto inputs = std::ranges::find_if(
    *source.datasets, [](const Dataset& dataset) { return dataset.prefix.ends_with("input_ids_document"); });
  const Slice& slice = counted_slice(inputs == source.datasets->end() ? source.datasets->front() : *inputs);
  const double epochs = samples.real() / static_cast<double>(slice.documents);
  return {.documents = slice.documents, .tokens = *slice.tokens, .overall = epochs, .most = epochs};
}

Epochs epochs_of_texts(const Source& source, Int tokens_of_run) {
  const double all_weights = std::accumulate(source.weights.begin(), source.weights.end(), 0.0);
  Epochs epochs;
  for (std::size_t index = 0; index < source.datasets->size(); ++index) {
    const Dataset& dataset = (*source.datasets)[index];
    const Slice& slice = counted_slice(dataset);
    epochs.documents += slice.documents;
    epochs.tokens = (Int(epochs.tokens) + *slice.tokens).value();
    if (source.weights.size() > 1) {
      const double own = source.weights[index] / all_weights * tokens_of_run.real() / Int(*slice.tokens).real();
      if (own > epochs.most) {
        epochs.most = own;
        epochs.most_repeated = dataset.prefix;
      }
    }
  }
  epochs.overall = tokens_of_run.real() / static_cast<double>(epochs.tokens);
  epochs.most = std::max(epochs.most, epochs.overall);
  return epochs;
}

}  // namespace

std::string_view name_of(Part part) {
  return part == training ? "training" : part == validation ? "validation" : "test";
}

std::vector<double> shares_of(std::string_view split) {
  constexpr std::string_view k_number = ".0123456789";
  std::vector<double> shares;
  for (std::size_t start = split.find_first_of(k_number); start != std::string_view::npos;) {
    const std::size_t end = split.find_first_not_of(k_number, start);
    const std::optional<double> share = parse_python_float(split.substr(start, end - start));
    if (!share || shares.size() == 3) {
      return {};
    }
    shares.push_back(*share);
    start = split.find_first_of(k_number, end);
  }
  shares.resize(3);
  return std::ranges::max(shares) > 0 ? shares : std::vector<double>();
}

bool is_remote(std::string_view path) {
  return path.starts_with("s3://") || path.starts_with("msc://");
}

bool reads_texts(Reader& c) {
  // The data of --sft is JSON lines, and has no index.
  return training_run::builds_gpt_datasets(c) && !c.on(flag::sft);
}

bool reads_samples(Reader& c) {
  return training_run::posttrains(c) && runs(c, During::datasets) &&
         (c.on(flag::is_instruction_dataset) || c.on(flag::is_pairwise_dataset));
}

std::shared_ptr<const stored::BlendFile> blend_file_of(Reader& c, TextFlag flag) {
  // MindSpeed-LLM's entry scripts read neither file.
  if (c.is_stack(k_llm) || !c.has(flag) || !c.files().is_regular_file(std::string(c[flag]))) {
    return nullptr;
  }
  return remembered(flag == flag::data_args_path ? stored::read_blend_file : stored::read_split_blends_file, c.files(),
                    std::string(c[flag]));
}

std::vector<Source> sources_of(Reader& c) {
  if (!c.checks_paths() || (!reads_texts(c) && !reads_samples(c))) {
    return {};
  }
  const std::string first(c.on(flag::data_path) ? c[flag::data_path].front() : "");
  if (c.is_since(release::llm(2, 3)) && is_raw_data(c.files(), first)) {
    return {};
  }
  if (reads_samples(c)) {
    return first.empty() ? std::vector<Source>() : std::vector{sample_source(c, first)};
  }
  return text_sources(c);
}

Int training_samples(Reader& c) {
  if (c.on(flag::phase_transition_iterations)) {
    throw Undecided{"the data of the run's other phases"};
  }
  if (c.on(flag::train_samples)) {
    return c[flag::train_samples];
  }
  if (features::rampup::follows_schedule(c)) {
    throw Undecided{"--train-samples"};
  }
  return c[flag::train_iters] * c[flag::global_batch_size];
}

std::optional<Epochs> count_epochs(Reader& c) {
  if (!c.checks_paths() || !runs(c, During::training)) {
    return std::nullopt;
  }
  const std::vector<Source> sources = sources_of(c);
  if (sources.empty() || sources.front().datasets->empty()) {
    return std::nullopt;
  }
  const Source& source = sources.front();
  return source.holds_samples ? epochs_of_samples(source, training_samples(c))
                              : epochs_of_texts(source, training_samples(c) * c[flag::seq_length]);
}

}  // namespace trainplan::training_data
