# SPDX-License-Identifier: MIT
"""Print the compiler's flags for this Python's PyTorch. Another one's headers would crash it."""

import importlib
import shlex
import sys
from pathlib import Path

torch = importlib.import_module("torch")
package = Path(torch.__path__[0])
# A wheel has the headers in the package; conda and Debian have them in the prefix.
folders = [package / "include", Path(sys.base_prefix, "include")]
headers = next((folder for folder in folders if (folder / "c10").is_dir()), None)
if not headers:
    sys.exit(f"PyTorch's headers are in neither {folders[0]} nor {folders[1]}: "
             "on Debian, install libtorch-dev.")

flags = [f"-std=c++{17 if torch.__version__.startswith('1.') else 20}", f"-L{package}/lib",
         f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"]
# To name /usr/include would put it before the C++ library's headers.
if headers != Path("/usr/include"):
    flags += ["-isystem", str(headers)]
print(shlex.join(flags))
