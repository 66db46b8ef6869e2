#include "workspace/logs.hpp"

#include <fmt/core.h>

#include <optional>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/number.hpp"
#include "check/logged_job.hpp"
#include "flags/handles.hpp"
#include "input/form.hpp"
#include "input/log/digest.hpp"
#include "plan/anchor.hpp"

namespace trainplan {
namespace {

[[noreturn]] void refuse_size(const std::string& path, double limit) {
  throw Error(fmt::format("cannot read {}: it is larger than the limit of {}", path == "-" ? "standard input" : path,
                          format_bytes(limit)));
}

/// Holds the bytes until there are too many for anything but a log.
std::string read_stream(const std::string& path, std::size_t most_bytes) {
  std::string bytes;
  std::optional<log::Digest> digest;
  std::uint64_t total = 0;
  read_in_pieces(path, [&](std::string_view piece) {
    total += piece.size();
    if (digest) {
      digest->feed(piece);
    } else if (bytes.append(piece); total > limits::k_file_bytes && total - piece.size() <= limits::k_file_bytes &&
                                    log::is_log(path, bytes)) {
      digest.emplace().feed(std::exchange(bytes, {}));
    }
    if (const std::uint64_t limit = digest ? limits::k_log_bytes : most_bytes; total > limit) {
      refuse_size(path, static_cast<double>(limit));
    }
  });
  return digest ? digest->text() : bytes;
}

/// A log's job as it ran, without the options that change it.
struct LoggedJob {
  Input input;
  std::optional<Checked> checked;

  LoggedJob(const std::string& path, std::string bytes, const CheckOptions& given) {
    CheckOptions options{.tokenizer_size = given.tokenizer_size, .setups = given.setups, .library = given.library};
    if (log::is_log(path, bytes)) {
      input = read_logged_job({path, std::move(bytes)}, options);
    }
    if (!input.launches.empty() && !input.launches.front().is_unreadable) {
      checked = check_launch(input.launches.front(), options);
    }
  }

  Anchor anchor_on(const Device& device) const {
    return checked ? anchor_to(*input.launches.front().run, *checked, device) : Anchor();
  }
};

void refuse_other_job(const Checked& run, const Checked& job, const std::string& path) {
  if (run.stack().is(k_ascend) != job.stack().is(k_ascend)) {
    throw Error(
      fmt::format("--calibrate: {} is a run on {}, and the job is for {}", path, run.stack().title, job.stack().title));
  }
  for (const Flag size : {flag::hidden_size, flag::num_attention_heads}) {
    const Value& logged = run.resolution.values[size.index];
    const Value& own = job.resolution.values[size.index];
    if (!own.is_unknown() && own != logged) {
      throw Error(fmt::format("--calibrate: {} is a run of another model, with {} {} and not {}", path,
                              Reader(run.resolution).spelling(size), logged.to_string(), own.to_string()));
    }
  }
}

Anchor anchor_to_log(const std::string& path, const CheckedInput& result) {
  const LoggedJob logged(path, read_named(*result.options.files, path, limits::k_file_bytes), result.options);
  if (!logged.checked) {
    throw Error(fmt::format("--calibrate: {} is no log with the block of arguments, which rank 0 prints", path));
  }
  refuse_other_job(*logged.checked, result.launches.front(), path);
  const Anchor anchor = logged.anchor_on(*result.device);
  if (!anchor.time && !anchor.activations) {
    throw Error(
      fmt::format("--calibrate: {} has nothing to anchor to. That takes a job whose memory can be estimated, and "
                  "a report of memory or two logged iterations at the full batch; the last rank prints those",
                  path));
  }
  return anchor;
}

}  // namespace

std::string read_named(const Files& files, const std::string& path, std::size_t most_bytes) {
  const FileStatus file = path == "-" ? FileStatus() : files.status(path);
  if (file.kind != FileStatus::Kind::regular) {
    return read_stream(path, most_bytes);
  }
  if (file.size_bytes <= limits::k_file_bytes || has_input_ending(path) ||
      !log::is_log(path, files.read_start(path, limits::k_file_bytes))) {
    return files.read(path, most_bytes);
  }
  if (file.size_bytes > limits::k_log_bytes) {
    refuse_size(path, limits::k_log_bytes);
  }
  return read_stream(path, most_bytes);
}

Input read_logged_job(const ReadRequest& request, CheckOptions& options) {
  Input input = read_input_bytes(request.path, request.bytes, request.options);
  for (Launch& launch : input.launches) {
    options.tokenizer_size = options.tokenizer_size ? options.tokenizer_size : launch.run->tokenizer_size;
    std::ranges::move(logged_job::undo_rewrites(launch, options), std::back_inserter(options.ignored));
  }
  apply_overrides(request.overrides, request.options, input);
  return input;
}

Anchor anchor_for(const Measurement& measurement, const CheckedInput& result) {
  const auto& [known, log, step_seconds, uses_own_log] = measurement;
  if (known || result.launches.size() != 1) {
    return known.value_or(Anchor());
  }
  if (log) {
    return anchor_to_log(*log, result);
  }
  const Checked& job = result.launches.front();
  if (step_seconds) {
    const Anchor anchor = job.has(Severity::error) || job.is_world_size_guessed
                            ? Anchor()
                            : anchor_to({.step_seconds = step_seconds}, job, *result.device);
    if (!anchor.time) {
      throw Error(
        "--measured-step needs a job that passes `check`, states its world size and has an estimate of its memory");
    }
    return anchor;
  }
  return job.job->launch->run && uses_own_log
           ? LoggedJob(result.request->path, result.request->bytes, result.options).anchor_on(*result.device)
           : Anchor();
}

}  // namespace trainplan
