#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/source.hpp"

// What counts as a secret. docs/secrets.md says the same for users.

namespace trainplan {

/// Past this many in one launch, a secret is still hidden wherever its name or its shape gives it away.
inline constexpr std::size_t k_most_known_secrets = 256;
/// A shorter value, or a shorter start of one, tells nothing and would be found everywhere.
inline constexpr std::size_t k_shortest_secret = 3;

/// A value that was given to a variable with a secret's name, whether or not it is exported.
struct Secret {
  /// With this many holders, it is hidden in every word.
  static constexpr std::size_t k_most_holders = 256;

  std::string name;
  std::string value;
  /// Where its parts were written.
  std::vector<Location> places;
  /// The words that it was expanded into. Any other word has the same letters only by chance.
  std::vector<std::string> holders;
};

/// Whether some value would be a secret under this name of a variable, key or flag.
bool may_name_secret(std::string_view name);
/// Whether the name alone shows that its value is a credential: HF_TOKEN and accessKey, but not TEXT_KEY.
bool is_secret_name(std::string_view name);
/// Whether the whole value is a secret under this name, which is a flag's if it starts with a dash. A truth value or a
/// path is none, and a name such as TEXT_KEY makes one only of a value that looks like a credential.
bool is_secret(std::string_view name, std::string_view value);
/// The same for a variable that a script keeps to itself. Scripts also look things up and loop with `key`, `SIZE_KEY`
/// and `pass`, so such a name makes a secret only of a value that looks like a credential.
bool is_unexported_secret(std::string_view name, std::string_view value);

/// Whether the value is too unusual to turn up in a config by chance, as `root` or `123456` might.
bool is_distinctive(std::string_view value);

/// The length of the longest run of letters and digits that has both, or that has letters of both cases.
std::size_t longest_mixed_run(std::string_view text);

}  // namespace trainplan
