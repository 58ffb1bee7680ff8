need tchmttest tchmgr
source example >/dev/null
[[ $(tchmgr list db.tch | wc -l) == 200000 ]]
