need xz
mkdir project
seq 1000 > project/numbers
source example
tar -xOf project.tar.xz | cmp - project/numbers
