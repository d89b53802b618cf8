"""The on-disk format, fingerprints and statistics.

    datasets/NAME/versions.json   {"versions": [{"fingerprint", "folder", "uses"}, ...]}
                                  The last is current.
    datasets/NAME/version-ID/
        manifest.json             format_version, fingerprint, class_names, provenance, notes, and
                                  each split's count and columns: their kinds, hashes and files
        checksums.bin             a checksum for each 64 KiB of each file
        *.npy                     the columns' files
    .scratch/                     imports, writes and downloads under way, and locks

An import appears whole or not at all, and the next one clears up after one that was killed.
batchwell deletes no other folder, even one that no `versions.json` lists, since it may be someone's
only copy.

Class names and other columns have hashes of their own, so several versions can share a fingerprint.
`fingerprint=` alone then means the oldest that has the columns that you ask for, while a loader
without it gets the newest. What two such versions have in common is read from the newest one's
files. So importing the same images again mends a damaged copy, or changes kept files to pixels, for
every job.

batchwell writes format 3. Readers ignore keys that they do not know. A column's files have these
roles:

- Images of one shape; classes; arrays: `values`, with a row for each sample. Images are uint8 NCHW.
  An array's variants are its axis 1.
- Other images: `values` with CHW levels, or `kept` with the files' own bytes, end to end. For files
  in place, `links` has the paths and `link_ends` where each stops. `index` is int64 (N,7). JPEG
  files may have `entry_points`, and `entry_ends` with where each file's stop and their CRC-32.
- Text: `values` has the UTF-8 end to end, and `ends` says where each string stops. Where a sample
  has several, `variants` says after which string each sample stops.
- Masks: `values` has uint32 runs: the id times 2^16, plus the length less one. No run crosses a
  row's end. `ends` says after which run each mask stops, and `shapes` has its height and width.

A row of an index has an image's start, length, height and width, its decoder (0 none, 1 Pillow, 2
JPEG, 3 progressive JPEG, 4 Pillow without EXIF or alpha), and for a kept file the CRC-32 of its
bytes and of its HWC levels. An entry point is a little-endian uint64: a bit's place in the
unstuffed scan (28 bits), and each component's last DC value plus 2,048 (12 bits). Every row of MCUs
has as many, evenly spread. `checksums.bin` is a safetensors document after its own XXH3-128. It has
the XXH3-64 of each block of each array's data. A JSON file's first key, `checksum`, has the
XXH3-128 of all the bytes after that key's comma.

Formats 1 and 2, which earlier releases wrote, have no checksums. So at its first use such a version
is read through and compared with its fingerprint, while clients wait. That decodes every kept file.
The checksums are then written into its folder. In a read-only store they last only as long as the
service, so run `batchwell verify` once where the store can be written. Nothing hashed an old
version's class names, its file names (the column `path`) or the last digits of its `image_std`, so
damage to those from before that first use goes unnoticed.
"""
