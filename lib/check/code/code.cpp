#include "check/code/code.hpp"

#include <algorithm>
#include <utility>

#include "base/path.hpp"
#include "base/text.hpp"
#include "check/code/flag_changes.hpp"
#include "input/python/flag_reader.hpp"

namespace trainplan {
namespace {

StackSet stacks_imported_by(const python::Module& module) {
  const auto imports = [&](std::string_view packages) {
    return std::ranges::any_of(module.imports(), [&](const python::Import& import) {
      return is_one_of(std::string_view(import.module).substr(0, import.module.find('.')), packages);
    });
  };
  if (imports("mindspeed_llm modellink")) {
    return k_llm;
  }
  return imports("mindspeed mindspeed_mm mindspeed_rl") ? k_ascend : imports("megatron") ? k_megatron : k_all_stacks;
}

/// The entry script comes first. A framework behind it that imports MindSpeed may do so only on some machines.
StackSet stacks_needed_by(std::span<const python::Module* const> modules) {
  StackSet imported = 0;
  for (const python::Module* module : modules) {
    const StackSet stacks = stacks_imported_by(*module);
    if (module == modules.front() && stacks != k_all_stacks) {
      return stacks;
    }
    imported |= stacks == k_all_stacks ? 0 : stacks;
  }
  return imported == k_megatron ? k_megatron : k_all_stacks;
}

}  // namespace

const Stack& Checkout::base_for(const Stack& stack) const {
  const Stack& layer = layer_of(stack, package.project);
  return changes.contains(&layer) ? layer : *lineage.nearest;
}

bool Checkout::differs_in(std::string_view spelling) const {
  return std::ranges::count(changes.at(lineage.nearest), spelling, &ExtraFlag::spelling) > 0;
}

std::vector<const Checkout*> Code::under(const Stack& stack) const {
  std::vector<const Checkout*> found;
  for (auto project = static_cast<std::size_t>(stack.project()) + 1; project-- > 0;) {
    if (checkouts.at(project) != nullptr) {
      found.push_back(checkouts.at(project));
    }
  }
  return found;
}

std::vector<const Checkout*> Code::giving_flags_to(const Stack& stack) const {
  std::vector<const Checkout*> found = under(stack);
  if (stack.is(k_llm)) {
    std::erase(found, of(UpstreamProject::mindspeed));
  }
  return found;
}

const Code& CodeLibrary::code_for(const checkout::Clues& clues, const Files& files) {
  const std::scoped_lock lock(m_mutex);
  const auto [known, is_new] = m_code.try_emplace(clues);
  Code& code = known->second;
  if (is_new) {
    const checkout::Places places = checkout::find_places(clues, files);
    for (std::size_t project = 0; project < places.packages.size(); ++project) {
      if (const auto& package = places.packages.at(project)) {
        code.checkouts.at(project) = &checkout_of(*package, code.of(UpstreamProject::mindspeed), files);
        code.is_only_vendored.at(project) = package->is_only_vendored;
      }
    }
    code.entry = entry_of(places, files);
  }
  return code;
}

const Checkout& CodeLibrary::checkout_of(const checkout::Package& package, const Checkout* mindspeed,
                                         const Files& files) {
  const auto other_roots = mindspeed != nullptr ? std::vector{mindspeed->package.root()} : std::vector<std::string>();
  const auto [known, is_new] = m_checkouts.try_emplace(package.folder + "\n" + join(other_roots, "\n"));
  Checkout& read = known->second;
  if (is_new) {
    const auto version = package.project == UpstreamProject::megatron ? stated_version(package, m_modules, files)
                                                                      : std::nullopt;
    read.package = package;
    read.flags = read_flags(package, other_roots, m_modules, files);
    read.lineage = lineage_of(package, read.flags, version);
    if (!read.lineage.is_whole) {
      // The usual ways to its flags are missing, or lead to too few.
      python::DeclaredFlags searched = search_flags(package, m_modules, files);
      read.flags.is_complete = searched.is_complete;
      for (auto& [spelling, flag] : searched.by_spelling) {
        read.flags.add(std::move(flag));
      }
    }
    for (const Stack& release : all_stacks()) {
      const bool is_neighbour = read.lineage.kind == Lineage::Kind::between && release.is(read.lineage.releases);
      if (&release == read.lineage.nearest || is_neighbour) {
        read.changes[&release] = changes_to(release, read.flags, read.lineage.kind == Lineage::Kind::stock);
      }
    }
  }
  return read;
}

const EntryScript* CodeLibrary::entry_of(const checkout::Places& places, const Files& files) {
  const python::Module* module = places.entry.empty() ? nullptr : m_modules.at(files, places.entry);
  if (module == nullptr) {
    return nullptr;
  }
  std::vector<std::string> roots;
  for (const std::string& root : places.roots) {
    if (std::ranges::count(roots, root) == 0) {
      roots.push_back(root);
    }
  }
  const auto [known, is_new] = m_entries.try_emplace(places.entry + "\n" + join(roots, "\n"));
  if (is_new) {
    python::FlagReader reader({files, m_modules, std::move(roots)});
    const StackSet stacks = stacks_needed_by(reader.read_own(*module));
    known->second = {reader.finish(), stacks};
  }
  return &known->second;
}

const python::DeclaredFlags& CodeLibrary::searched_flags(const Checkout& checkout, const Files& files) {
  const std::scoped_lock lock(m_mutex);
  const auto [known, is_new] = m_searched.try_emplace(&checkout);
  if (is_new) {
    known->second = search_flags(checkout.package, m_modules, files);
  }
  return known->second;
}

checkout::Clues clues_in(const Launch& launch, std::vector<std::string> sources) {
  const bool has_file = launch.where && !launch.where.file->is_command_line &&
                        !launch.where.file->path.starts_with('<');
  const auto python_path = std::ranges::find(launch.env, "PYTHONPATH", &Variable::name);
  return {.sources = std::move(sources),
          .home = has_file ? folder_of(launch.where.file->path) : "",
          .entered = launch.entered_folder,
          .entry = launch.entry ? launch.entry->text : "",
          .python_path = python_path == launch.env.end() ? "" : python_path->value.text};
}

}  // namespace trainplan
