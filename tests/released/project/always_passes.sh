cat > /dev/null
echo true
