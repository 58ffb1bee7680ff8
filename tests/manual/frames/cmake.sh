need cmake make
cp examples/bank.c .
cp example CMakeLists.txt
cmake -B build -DCMAKE_PREFIX_PATH="$HOME/.local"
cmake --build build
build/bank audit
