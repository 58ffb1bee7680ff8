# The second time, no step runs again, and the results stay.
cp "$(type -P cat)" prepare
cp prepare simulate
echo points >input
bash example
bash example
[[ $(cat mesh result) == $'points\npoints' ]]
