FROM scratch
ADD root/root.tar /
