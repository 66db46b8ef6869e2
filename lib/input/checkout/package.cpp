#include "input/checkout/package.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/limits.hpp"
#include "base/number.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "input/python/flag_reader.hpp"

namespace trainplan::checkout {
namespace {

struct Landmarks {
  UpstreamProject project;
  std::string_view package;
  /// Any one will do.
  std::string_view paths;
};

constexpr Landmarks k_landmarks[] = {
  {UpstreamProject::megatron, "megatron", "training/arguments.py arguments.py core/package_info.py"},
  {UpstreamProject::mindspeed, "mindspeed", "megatron_adaptor.py features_manager arguments.py"},
  {UpstreamProject::llm, "mindspeed_llm", "__init__.py features_manager training"},
  // MindSpeed-LLM's name before 1.0.
  {UpstreamProject::llm, "modellink", "arguments.py training/arguments.py"},
};

/// Stops at the limit, and says so in `is_complete`.
std::vector<std::string> python_files_under(const std::string& top, const Files& files, bool& is_complete) {
  std::vector<std::string> folders{top};
  std::vector<std::string> paths;
  for (std::size_t next = 0; next < folders.size() && is_complete; ++next) {
    try {
      for (const auto& [name, is_folder] : files.list(folders[next])) {
        if (is_folder ? !is_one_of(name, "tests __pycache__") : name.ends_with(".py")) {
          (is_folder ? folders : paths).push_back(folders[next] + "/" + name);
        }
      }
    } catch (const Error&) {
      is_complete = false;
    }
    is_complete = is_complete && folders.size() + paths.size() <= limits::k_python_files;
  }
  std::ranges::sort(paths);
  return paths;
}

void read_megatron(const Package& package, python::FlagReader& reader) {
  for (const auto& [file, name] : {std::pair("/training/arguments.py", ""), std::pair("/arguments.py", ""),
                                   std::pair("/post_training/arguments.py", "add_modelopt_args")}) {
    if (const python::Module* module = reader.module_at(package.folder + file)) {
      reader.read(*module, name);
    }
  }
}

/// Both projects once had all their flags in one file, which they kept for a while after the features took over.
void read_ascend(const Package& package, python::FlagReader& reader) {
  const python::Module* features = reader.module_at(package.folder + "/features_manager/__init__.py");
  const bool has_list = features != nullptr && features->definition_of("create_features_list") != nullptr;
  if (features != nullptr) {
    reader.read(*features, "create_features_list");
  }
  if (package.project == UpstreamProject::mindspeed) {
    const python::Module* adaptor = reader.module_at(package.folder + "/megatron_adaptor.py");
    if (has_list && adaptor != nullptr && adaptor->import_of("process_args") == nullptr) {
      return;
    }
  }
  for (const char* file : {"/training/arguments.py", "/arguments.py"}) {
    if (const python::Module* module = reader.module_at(package.folder + file)) {
      reader.read(*module, "extra_args_provider_decorator");
    }
  }
}

}  // namespace

std::string Package::root() const {
  return folder_of(folder);
}

std::optional<Package> package_in(const Files& files, const std::string& root, UpstreamProject project) {
  for (const Landmarks& landmarks : k_landmarks) {
    const std::string folder = tidy_path(root + "/" + std::string(landmarks.package));
    const auto is_there = [&](std::string_view path) {
      return files.status(folder + "/" + std::string(path)).exists();
    };
    if (landmarks.project == project && files.is_folder(folder) &&
        std::ranges::any_of(split_words(landmarks.paths), is_there)) {
      return Package{project, folder};
    }
  }
  return std::nullopt;
}

python::DeclaredFlags read_flags(const Package& package, const std::vector<std::string>& other_roots,
                                 python::Modules& modules, const Files& files) {
  std::vector<std::string> roots{package.root()};
  roots.insert(roots.end(), other_roots.begin(), other_roots.end());
  python::FlagReader reader({files, modules, std::move(roots)});
  if (package.project == UpstreamProject::megatron) {
    read_megatron(package, reader);
  } else {
    read_ascend(package, reader);
  }
  return reader.finish();
}

python::DeclaredFlags search_flags(const Package& package, python::Modules& modules, const Files& files) {
  bool is_complete = true;
  std::size_t bytes = 0;
  python::FlagReader reader({files, modules, {package.root()}});
  for (const std::string& path : python_files_under(package.folder, files, is_complete)) {
    try {
      const std::string text = files.read(path, limits::k_python_file_bytes);
      bytes += text.size();
      // A file that makes a parser is a program of its own.
      const bool adds_flags = contains(text, "add_argument(") && !contains(text, "ArgumentParser(");
      if (const python::Module* module = adds_flags ? reader.module_at(path) : nullptr) {
        reader.read(*module);
      }
    } catch (const Error&) {
      is_complete = false;
    }
    if (bytes > 4 * limits::k_python_bytes) {
      is_complete = false;
      break;
    }
  }
  return {.by_spelling = reader.finish().by_spelling, .is_complete = is_complete};
}

std::optional<Version> stated_version(const Package& package, python::Modules& modules, const Files& files) {
  const python::Module* info = modules.at(files, package.folder + "/core/package_info.py");
  const auto number = [&](std::string_view name) -> std::optional<std::uint8_t> {
    const python::Line* line = info != nullptr ? info->definition_of(name) : nullptr;
    const auto value = line != nullptr ? parse_python_int(line->tokens.back().text) : std::nullopt;
    return value && *value >= 0 && *value <= UINT8_MAX ? std::optional(static_cast<std::uint8_t>(*value))
                                                       : std::nullopt;
  };
  const auto major = number("MAJOR");
  const auto minor = number("MINOR");
  return major && minor ? std::optional(Version{*major, *minor}) : std::nullopt;
}

}  // namespace trainplan::checkout
