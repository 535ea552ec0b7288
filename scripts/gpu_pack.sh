#!/bin/sh
# Writes dist/gpu: what a GPU host with PyTorch needs to run the tests and the benchmarks. Arguments are
# further folders to take along.
set -eu

pack=dist/gpu
package=$pack/python/castiron
rm -rf $pack
mkdir -p $pack/bin $pack/lib $package

tar --create --exclude=__pycache__ --exclude='*.so' pyproject.toml python tests benchmarks examples |
  tar --extract --directory $pack
cp scripts/gpu_run.sh $pack/run
# torch.compile finds the backend through the package's metadata.
cp -r .venv/lib/python3.*/site-packages/castiron-*.dist-info $pack/python/
[ $# -eq 0 ] || cp -r "$@" $pack/

for library in libcastiron.so libcastiron_compiler.so libcastiron_cuda.so; do
  strip --strip-unneeded -o $pack/lib/$library build/lib/$library
done
for extension in build/lib/_native.*.so; do
  strip --strip-unneeded -o "$package/${extension##*/}" "$extension"
done
for program in build/bin/*; do
  # The C++ tests need the CPU back end.
  [ "$program" = build/bin/castiron_tests ] || strip -o "$pack/bin/${program##*/}" "$program"
done

# Libraries that are not part of a base system.
ldd build/bin/castiron build/lib/libcastiron_compiler.so |
  awk '$1 ~ /^lib(fmt|zip|xxhash)\./ { print $3 }' | sort -u | xargs cp --dereference --target-directory $pack/lib

# The build's run paths name this checkout. With them gone, only what is in the pack can be found.
patchelf --set-rpath '$ORIGIN' $pack/lib/libcastiron*.so
patchelf --set-rpath '$ORIGIN/../lib' $pack/bin/*
patchelf --set-rpath '$ORIGIN/../../lib' $package/*.so

kibibytes=$(du --apparent-size -sk $pack | cut -f1)
echo "$pack: $((kibibytes / 1024)) MiB"
if [ "$kibibytes" -gt $((64 * 1024)) ]; then
  echo "The pack is over its limit of 64 MiB." >&2
  exit 1
fi
