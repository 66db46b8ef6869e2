#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace trainplan {

/// A secret in a text.
struct SecretSpan {
  std::size_t start = 0;
  std::size_t end = 0;
  /// A variable's name that suits it.
  std::string name;

  std::string_view in(std::string_view text) const { return text.substr(start, end - start); }
};

/// Appends the secrets that their form gives away, wherever they stand: the password of a URL, the end of a webhook's
/// address, a private key, and the tokens of well-known services.
void find_secret_shapes(std::string_view text, std::vector<SecretSpan>& found);

/// `--hf-token` gives HF_TOKEN.
std::string variable_name_for(std::string_view words);

}  // namespace trainplan
